import { formatMs, type Service } from './service.ts'

export function convertHealth(service: Service): void {
  const health = service.section.get('healthcheck')
  const test = health.get('test')
  const [form, ...words] =
    test.tree?.kind === 'list' ? test.items().map((item) => item.text() ?? '') : ['CMD-SHELL', test.text()]
  const [every, timeout, start] = ['interval', 'timeout', 'start_period'].map(
    (key) => health.get(key).ms() || undefined,
  )
  const failures = health.get('retries').number() || 3
  health.ignore({ start_interval: 'checks come at one interval' })
  const isOff = health.get('disable').flag() || form === 'NONE'
  const hasImageCheck = !service.fields.command && service.fields.kind !== 'job'
  if (!health.given || (isOff && !hasImageCheck)) return
  if (isOff) health.warn('does not turn off a check that the image has. To replace that, give it test: [CMD, "true"]')
  else if (!test.given) health.warn('is ignored, since it has no "test". A check of the image keeps its own timing')
  else if (form !== 'CMD' && form !== 'CMD-SHELL') test.refuse('must start with CMD, CMD-SHELL or NONE')
  else if (service.fields.kind === 'job')
    health.warn('is ignored: the service runs as a job, which its exit code judges')
  else {
    const everyMs = Math.max(100, every ?? 30_000)
    const checks = {
      // Docker gives further words to the shell as its arguments, and not as a part of the script.
      command: form === 'CMD' ? words : words.length === 1 ? words[0] : ['/bin/sh', '-c', ...words],
      every: formatMs(everyMs),
      timeout: formatMs(Math.max(100, timeout ?? 30_000)),
      failures: Math.min(failures, 1000),
      // Compose gives a container up only after its start period and all of its retries.
      startWithin: formatMs(Math.max(1000, (start ?? 0) + everyMs * (Math.min(failures, 1000) + 1))),
    }
    service.set('health', checks, health)
  }
}
