import { Gauge, type Registry } from 'prom-client'
import type { DiskUse } from '../../model/disk-use.ts'
import type { DiskMeter } from '../disk-meter.ts'

/** The state folder is read at most once a minute, however often it is scraped. */
export function measureDisk(registry: Registry, meter: Pick<DiskMeter, 'recent'>): void {
  const gauge = (
    name: string,
    help: string,
    labelNames: string[],
    set: (metric: Gauge, use: DiskUse) => void,
  ): void => {
    const collect = async (): Promise<void> => {
      // A disk that fails must not take the other metrics with it.
      const use = await meter.recent().catch(() => undefined)
      if (use) set(metric, use)
    }
    const metric: Gauge = new Gauge({ name, help, labelNames, registers: [registry], collect })
  }
  gauge('berth_disk_used_bytes', 'What each part of the state folder takes.', ['part'], (metric, { parts }) => {
    for (const { part, bytes } of parts) metric.set({ part }, bytes)
  })
  gauge('berth_disk_free_bytes', 'What is free for the state folder.', [], (metric, { freeBytes }) =>
    metric.set(freeBytes),
  )
  gauge(
    'berth_store_growth_bytes_per_second',
    'How fast the store has grown, over up to a week.',
    [],
    (metric, { growth }) => metric.set(growth.overMs > 0 ? (1000 * growth.bytes) / growth.overMs : 0),
  )
}
