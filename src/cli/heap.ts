// The daemon's settings of V8's heap. This file imports nothing, so that they hold before the daemon is loaded.

const setFlag = (flag: string): void => process.getBuiltinModule('node:v8').setFlagsFromString(flag)

/**
 * Loading alone would grow the young generation to 32 MB, which V8 then keeps. Letting it grow after the start saves a busy
 * owner a fifth of its CPU, but makes its memory swing by those 32 MB.
 */
export function keepYoungGenerationSmall(): void {
  setFlag('--semi-space-growth-factor=1')
}

/**
 * Packing and pruning make much garbage, which V8 would otherwise let grow to several times the live heap. A node that
 * prunes jobs expects steady work, under which a peer would double in size, so it collects sooner still.
 */
export function limitHeapGrowth({ prunesJobs }: { prunesJobs: boolean }): void {
  setFlag(`--heap-growing-percent=${prunesJobs ? 15 : 50}`)
}
