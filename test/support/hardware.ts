import { execFileSync, spawnSync } from 'node:child_process'
import { closeSync, existsSync, openSync, writeFileSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

/** Under CI the tests run regardless, and fail. */
export const lacksCompiler = !process.env.CI && spawnSync('gcc', ['--version']).status !== 0

/** One daemon's wall clock and syncs, which can go wrong while it runs. The machine's own are left alone. */
export class Hardware {
  /** For the daemon's environment. */
  readonly env: { LD_PRELOAD: string; HARDWARE_STATE: string }

  constructor(dir: string, name: string) {
    const library = join(dir, 'hardware.so')
    const source = fileURLToPath(new URL('hardware.c', import.meta.url))
    if (!existsSync(library)) execFileSync('gcc', ['-shared', '-fPIC', '-o', library, source, '-ldl'])
    this.env = { LD_PRELOAD: library, HARDWARE_STATE: join(dir, `${name}.hardware`) }
    writeFileSync(this.env.HARDWARE_STATE, Buffer.alloc(16))
  }

  /** Sets the wall clock to this Unix time, from which it goes on. */
  setClock(wallMs: number) {
    this.set(0, Math.ceil((wallMs - Date.now()) / 1000))
  }

  /** While they fail, each gives EIO. */
  failSyncs(fail: boolean) {
    this.set(8, Number(fail))
  }

  private set(offset: number, value: number) {
    const fd = openSync(this.env.HARDWARE_STATE, 'r+')
    writeSync(fd, BigInt64Array.of(BigInt(value)), 0, 8, offset)
    closeSync(fd)
  }
}
