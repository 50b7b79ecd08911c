import { chmodSync, mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { readText } from '../../src/system/files.ts'
import { quote } from '../../src/system/programs.ts'

/** Counts a workload's starts and overlaps from outside Berth: the workload itself writes them down. */
export class Tally {
  constructor(readonly dir: string) {
    mkdirSync(dir)
    chmodSync(dir, 0o777)
  }

  /** A shell command that notes its start, holds its slot's lock for as long as it lives, and goes on with `rest`. */
  command(rest = 'exec sleep 600') {
    const line = 'echo "$BERTH_NODE $BERTH_SLOT $BERTH_DECISION"'
    const dir = quote(this.dir)
    return `exec 9>>${dir}/"lock-$BERTH_SLOT"; flock -n 9 || ${line} >>${dir}/overlaps; ${line} >>${dir}/starts; ${rest}`
  }

  /** A command, for a workload or a hook, that notes its start, waits for `open`, and exits with the code. */
  gated(exitCode = 0) {
    return this.command(`until [ -e ${quote(this.dir)}/open ]; do sleep 0.05; done; exit ${exitCode}`)
  }

  open() {
    writeFileSync(join(this.dir, 'open'), '')
  }

  starts() {
    return this.read('starts')
  }

  /** The node of each start, in order. */
  nodes() {
    return this.starts().map(({ node }) => node)
  }

  /** Starts that found another copy of their slot alive. */
  overlaps() {
    return this.read('overlaps')
  }

  private read(file: string) {
    const lines = (readText(join(this.dir, file)) ?? '').split('\n').slice(0, -1)
    return lines
      .map((line) => line.split(' '))
      .map(([node = '', slot = '', decision = '']) => ({ node, slot, decision }))
  }
}
