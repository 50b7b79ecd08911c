import type { BerthClient } from '../../api/client.ts'
import type { HookFailure } from '../../model/device-views.ts'
import { BerthError } from '../../util/errors.ts'
import { note } from '../terminal.ts'

export function printHookFailure({ node, message, output, action, device }: HookFailure): void {
  const halt = action === 'halt' ? `, which halted ${device ? `the ${device.kind}` : 'the node'}` : ''
  note(`berth: on ${node}, ${message}${halt}${output ? '. It printed:' : ''}`)
  for (const line of output ? output.split(/\r?\n/) : []) note(`  ${line}`)
}

/** Prints to stderr each hook that has failed for a workload, once. */
export class HookFailures {
  private readonly shown = new Set<string>()

  constructor(private readonly client: BerthClient) {}

  /** It ignores a daemon or a workload that is gone, which the command that calls it reports. */
  async print(name: string, slot?: string): Promise<void> {
    const failures = await this.client
      .call('GET /v1/workloads/:name/hook-failures', { params: { name } })
      .catch((error: unknown) => (error instanceof BerthError ? [] : Promise.reject(error)))
    for (const failure of failures.filter((one) => slot === undefined || String(one.slot) === slot)) {
      // A placement that is tried again and again mostly fails alike.
      const key = JSON.stringify([failure.node, failure.message, failure.output])
      if (!this.shown.has(key)) printHookFailure(failure)
      this.shown.add(key)
    }
  }
}
