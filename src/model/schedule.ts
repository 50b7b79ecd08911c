import { Cron } from 'croner'
import { BerthError, messageOf } from './errors.ts'

/** The first due time strictly after `afterMs`, in Unix milliseconds; none if it never comes again. */
export type NextDue = (afterMs: number) => number | undefined

export function checkTimezone(timezone: string): void {
  try {
    new Intl.DateTimeFormat('en', { timeZone: timezone })
  } catch {
    throw new BerthError('invalid', `"${timezone}" is not a time zone. Write it like UTC or Europe/Berlin`)
  }
}

/** Reads a cron expression of five fields, or six with seconds first. */
export function parseSchedule(expression: string, timezone: string): NextDue {
  try {
    const cron = new Cron(expression, timezone === 'UTC' ? { utcOffset: 0 } : { timezone })
    return (afterMs) => cron.nextRun(new Date(afterMs))?.getTime()
  } catch (error) {
    throw new BerthError('invalid', `"${expression}" is not a schedule like "0 3 * * *": ${messageOf(error)}`)
  }
}
