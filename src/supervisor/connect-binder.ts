// A short-lived process in a container's network namespace. It adds the rules of `connect` there, opens the listeners,
// and hands those to the supervisor. A socket stays in the namespace in which it was made.
import { spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { readlinkSync } from 'node:fs'
import { createServer } from 'node:net'
import { plainPath } from '../system/programs.ts'
import { messageOf } from '../util/errors.ts'
import { type Route, redirectCommands } from './network/connect-routes.ts'

export interface BindRequest {
  routes: Route[]
  /** The supervisor's own network namespace, in which nothing may be changed. */
  outside: string
}

function addRules(routes: Route[]): void {
  const faults: string[] = []
  for (const { argv, input } of redirectCommands(routes)) {
    const [program = '', ...args] = argv
    const env = { PATH: `${process.env.PATH ?? ''}:${plainPath}` }
    const { status, error, stderr } = spawnSync(program, args, { input, env })
    if (status === 0) return
    faults.push(`${program}: ${error?.message ?? stderr}`)
  }
  throw new Error(faults.join('; '))
}

try {
  const [{ routes, outside }] = (await once(process, 'message')) as [BindRequest]
  if (readlinkSync('/proc/self/ns/net') === outside) throw new Error("the container is on the host's network")
  addRules(routes)
  for (const { key, host, listenPort } of routes) {
    const server = createServer().listen(listenPort, host)
    await once(server, 'listening')
    process.send?.(key, server)
  }
  // The supervisor hangs up once it has them all.
  process.once('disconnect', () => process.exit(0))
} catch (error) {
  process.stderr.write(`${messageOf(error)}\n`)
  process.exit(1)
}
