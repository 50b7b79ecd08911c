// The processes that scripts/scale/links.mjs starts.
//   admit PEER_DIR PORT SIZE
//   workers PEER_DIR PORT SIZE SHARE SHARES
import { admit } from './members.ts'
import { Workers } from './workers.ts'

const [task, peerDir, ...numbers] = process.argv.slice(2)
const [port, size, share, shares] = numbers.map(Number)
if (task === 'admit') {
  await admit(peerDir, size, port)
  process.exit()
}

process.on('disconnect', () => process.exit())
const workers = new Workers()
const indices = Array.from({ length: size }, (_, index) => index).filter((index) => index % shares === share)
await workers.start(peerDir, indices, port)
process.on('message', (message) => {
  if (message === 'release') workers.release()
  process.send?.(workers.report())
})
process.send?.(workers.report())
