// What is measured alike on Berth, Nomad and a bare spawn.
import { execFileSync } from 'node:child_process'
import { chmodSync, mkdtempSync, openSync, rmSync } from 'node:fs'
import { Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { cpuMsOf, megabytesOf } from './hosts.mjs'

/** @typedef {{ name: string, count: number, node?: string }} Job */
/** @typedef {Job & { argv: [string, ...string[]] }} Submission */
/** @typedef {Record<'samples' | 'instances' | 'jobs' | 'rounds' | 'idleS', number>} Options */

/**
 * What is compared. `submit` gives the time at which it began, if the system times itself.
 * @typedef {object} System
 * @property {string} name
 * @property {number[]} pids
 * @property {() => Promise<void>} start
 * @property {(job: Submission) => Promise<number | undefined>} submit
 * @property {(name: string) => Promise<void>} remove
 * @property {() => Promise<void>} close
 */

export const nowMs = () => Number(process.hrtime.bigint()) / 1e6
/** @type {(numbers: number[], share: number) => number} */
export const quantile = (numbers, share) =>
  numbers.toSorted((a, b) => a - b)[Math.ceil(share * numbers.length) - 1] ?? Number.NaN

/** A FIFO in which each workload writes a byte as its first act. */
export class Bell {
  constructor() {
    this.dir = mkdtempSync(join(tmpdir(), 'berth-bell-'))
    chmodSync(this.dir, 0o711)
    const path = join(this.dir, 'fifo')
    execFileSync('mkfifo', ['--mode=666', path])
    this.socket = new Socket({ fd: openSync(path, 'r+'), readable: true, writable: false })
    /** @type {Submission['argv']} */
    this.argv = ['/bin/sh', '-c', `echo >${path}; exec sleep 3600`]
  }

  /**
   * Resolves with the time of the last of so many rings.
   * @param {number} count
   * @returns {Promise<number>}
   */
  rung(count) {
    return new Promise((resolve, reject) => {
      let left = count
      const timer = setTimeout(() => reject(new Error(`${left} of ${count} workloads never started`)), 300_000)
      /** @param {Buffer} rings */
      const hear = ({ length }) => {
        left -= length
        if (left > 0) return
        this.socket.off('data', hear)
        clearTimeout(timer)
        resolve(nowMs())
      }
      this.socket.on('data', hear)
    })
  }

  close() {
    this.socket.destroy()
    rmSync(this.dir, { recursive: true })
  }
}

/**
 * @param {System} system
 * @param {Bell} bell
 * @param {Job} job
 */
async function timeToRunning(system, bell, job) {
  const askedMs = nowMs()
  const [rungMs, beganMs = askedMs] = await Promise.all([
    bell.rung(job.count),
    system.submit({ ...job, argv: bell.argv }),
  ])
  return rungMs - beganMs
}

/**
 * Means over the nodes, before any work.
 * @param {System} system
 * @param {Options} options
 */
export async function idle(system, { idleS }) {
  await delay(Math.min(idleS, 20) * 1000)
  const [beforeMs, sinceMs] = [cpuMsOf(system.pids), nowMs()]
  await delay(idleS * 1000)
  const nodes = system.pids.length
  return {
    idleCpuPercent: (100 * (cpuMsOf(system.pids) - beforeMs)) / (nowMs() - sinceMs) / nodes,
    idleRssMb: megabytesOf(system.pids, 'Rss') / nodes,
    idlePssMb: megabytesOf(system.pids, 'Pss') / nodes,
  }
}

/**
 * One at a time, on each node in turn, always asked of the first. The first start on each node counts too.
 * @param {System} system
 * @param {Options} options
 * @param {Bell} bell
 */
export async function one(system, { samples }, bell) {
  const samplesMs = []
  for (let sample = 0; sample < samples; sample++) {
    const name = `one-${sample}`
    samplesMs.push(await timeToRunning(system, bell, { name, count: 1, node: `n${(sample % 3) + 1}` }))
    await delay(50)
    await system.remove(name)
    await delay(100)
  }
  const firstMs = Math.max(...samplesMs.slice(0, 3))
  return { samplesMs, firstMs, medianMs: quantile(samplesMs, 0.5), p99Ms: quantile(samplesMs, 0.99) }
}

/**
 * The cost of a further instance is counted from three, which have paid for what all of them share.
 * @param {System} system
 * @param {Options} options
 * @param {Bell} bell
 */
export async function many(system, { instances, idleS }, bell) {
  const pssOnceQuiet = () => delay(Math.min(idleS, 10) * 1000).then(() => megabytesOf(system.pids, 'Pss'))
  await timeToRunning(system, bell, { name: 'few', count: 3 })
  const fewMb = await pssOnceQuiet()
  await system.remove('few')
  const manyMs = await timeToRunning(system, bell, { name: 'many', count: instances })
  const manyMb = await pssOnceQuiet()
  await system.remove('many')
  return { manyMs, manyMb, instanceMb: (manyMb - fewMb) / (instances - 3) }
}
