import { createServer } from 'node:http'

const { BERTH_NODE, BERTH_PORT_HTTP, BERTH_SLOT, GREETING } = process.env

const server = createServer((request, response) => {
  response.end(request.url === '/healthz' ? 'ok\n' : `${GREETING} from slot ${BERTH_SLOT} on ${BERTH_NODE}\n`)
})
server.listen(Number(BERTH_PORT_HTTP), '127.0.0.1', () => console.log(`listening on port ${BERTH_PORT_HTTP}`))

// Finishes the requests that it has begun. Berth kills it if that takes longer than stopGrace.
process.on('SIGTERM', () => server.close())
