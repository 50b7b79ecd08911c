import { spawn } from 'node:child_process'
import { once } from 'node:events'

/** The floor: a small Node.js process that does nothing but spawn. It times itself, since a request would add to it. */
const spawner = `
const { spawn } = require('node:child_process')
let children = []
process.on('disconnect', () => { for (const child of children) child.kill(); process.exit() })
process.on('message', ({ argv, count }) => {
  if (!argv) return void Promise.all(children.splice(0).map((child) => new Promise((done) => child.on('exit', done).kill()))).then(() => process.send(0))
  const beganMs = Number(process.hrtime.bigint()) / 1e6
  children = Array.from({ length: count }, () => spawn(argv[0], argv.slice(1), { stdio: 'ignore' }))
  process.send(beganMs)
})
process.send(0)`

export class Bare {
  name = 'spawn'

  get pids() {
    return [this.child.pid]
  }

  async start() {
    this.child = spawn(process.execPath, ['-e', spawner], { stdio: ['ignore', 'inherit', 'inherit', 'ipc'] })
    await once(this.child, 'message')
  }

  async submit({ argv, count }) {
    this.child.send({ argv, count })
    const [beganMs] = await once(this.child, 'message')
    return { beganMs }
  }

  async remove() {
    this.child.send({})
    await once(this.child, 'message')
  }

  async close() {
    if (this.child?.connected) this.child.disconnect()
  }
}
