import { fork } from 'node:child_process'
import { generateKeyPairSync } from 'node:crypto'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { request } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'

const nodes = 3

/** Three of floor-node.mjs on loopback: how fast and small a program with Berth's design could be in Node.js. */
export class Floor {
  name = 'floor'
  dir = ''
  /** @type {import('node:child_process').ChildProcess[]} */
  children = []

  get pids() {
    return this.children.flatMap(({ pid }) => pid ?? [])
  }

  async start() {
    this.dir = mkdtempSync(join(tmpdir(), 'berth-floor-'))
    const { privateKey } = generateKeyPairSync('ed25519')
    writeFileSync(join(this.dir, 'key'), privateKey.export({ type: 'pkcs8', format: 'pem' }))
    const program = new URL('floor-node.mjs', import.meta.url)
    this.children = Array.from({ length: nodes }, (_, index) => fork(program, [this.dir, `${index}`, `${nodes}`]))
    const ports = await Promise.all(this.children.map(async (child) => (await once(child, 'message'))[0].port))
    for (const child of this.children) child.send(ports)
    await delay(1000)
  }

  /** @param {import('./starts.mjs').Submission} job */
  submit({ argv, count, node = 'n1' }) {
    return this.ask({ argv, replicas: count, node: Number(node.slice(1)) - 1 })
  }

  async remove() {
    await this.ask({})
  }

  /** @param {object} body */
  async ask(body) {
    const asking = request({ socketPath: join(this.dir, '0.sock'), method: 'PUT', agent: false })
    const [response] = await once(asking.end(JSON.stringify(body)), 'response')
    response.resume()
    return undefined
  }

  async close() {
    for (const child of this.children) if (child.connected) child.disconnect()
    rmSync(this.dir, { recursive: true, force: true })
  }
}
