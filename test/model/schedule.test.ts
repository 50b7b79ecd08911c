import fc from 'fast-check'
import { afterEach, expect, test, vi } from 'vitest'
import { checkTimezone, parseSchedule } from '../../src/model/schedule.ts'
import { refusal, seeded, unfit } from './refusal.ts'

const minuteMs = 60_000
const dayMs = 1440 * minuteMs

afterEach(() => vi.unstubAllGlobals())

test.each([
  ['30 2 * * *', 'Europe/Berlin', ['2027-03-27T01:30', '2027-03-28T01:00', '2027-03-29T00:30']],
  ['30 2 * * *', 'Europe/Berlin', ['2027-10-30T00:30', '2027-10-31T00:30', '2027-11-01T01:30']],
  ['30 2,14 * * *', 'Europe/Berlin', ['2027-03-27T13:30', '2027-03-28T01:00', '2027-03-28T12:30']],
  ['30 2,14 * * *', 'Europe/Berlin', ['2027-10-30T12:30', '2027-10-31T00:30', '2027-10-31T13:30']],
  ['30 1 * * *', 'America/New_York', ['2027-11-06T05:30', '2027-11-07T05:30', '2027-11-08T06:30']],
  ['@daily', 'America/Havana', ['2024-03-09T05:00', '2024-03-10T05:00', '2024-03-11T04:00']],
  ['45 1 * * *', 'Australia/Lord_Howe', ['2027-04-02T14:45', '2027-04-03T14:45', '2027-04-04T15:15']],
  ['0 * * * *', 'Europe/Berlin', ['2027-10-30T23:00', '2027-10-31T00:00', '2027-10-31T01:00', '2027-10-31T02:00']],
  ['30 * * * *', 'Europe/Berlin', ['2027-03-27T23:30', '2027-03-28T00:30', '2027-03-28T01:30']],
  ['30 2 28 3 *', 'Europe/Berlin', ['2026-03-28T01:30', '2027-03-28T01:00', '2028-03-28T00:30']],
  ['0 0 29 2 *', 'UTC', ['2096-02-29T00:00', '2104-02-29T00:00']],
  ['0 0 13 * FRI', 'UTC', ['2027-01-08T00:00', '2027-01-13T00:00', '2027-01-15T00:00']],
])('%j in %s is due at %j, from whatever instant it is asked', (expression, zone, times) => {
  const nextDue = parseSchedule(expression, zone)
  const dues = times.map((time) => Date.parse(`${time}Z`))
  for (const [index, dueMs] of dues.slice(1).entries()) {
    const lastMs = dues[index]
    const asked = [lastMs + 1, dueMs - 1001, dueMs - 1000, dueMs - 1]
    for (let atMs = lastMs; atMs < dueMs; atMs += Math.max(10 * minuteMs, (dueMs - lastMs) / 200)) asked.push(atMs)
    expect(new Set(asked.map(nextDue))).toEqual(new Set([dueMs]))
  }
})

test.each([
  ['Europe/Berlin', '2027-03-28'],
  ['Europe/Berlin', '2027-10-31'],
  ['America/Santiago', '2024-04-07'],
  ['America/Santiago', '2024-09-08'],
  ['Australia/Lord_Howe', '2027-04-03'],
  ['Antarctica/Troll', '2027-10-31'],
])('in %s around %s a schedule agrees with a watch that is read every quarter of an hour', (timeZone, day) => {
  const watch = new Intl.DateTimeFormat('sv', { timeZone, dateStyle: 'short', timeStyle: 'short' })
  const ticks = Array.from({ length: 96 * 5 }, (_, index) => Date.parse(day) - 2 * dayMs + index * 15 * minuteMs)
  const shown = ticks.map((atMs) => watch.format(atMs))
  const two = (number) => String(number).padStart(2, '0')
  const cases = fc.tuple(
    fc.constantFrom(23, 0, 1, 2, 3),
    fc.constantFrom(0, 15, 30, 45),
    fc.integer({ min: 0, max: 3 * dayMs }),
  )
  fc.assert(
    fc.property(cases, ([hour, minute, sinceMs]) => {
      const afterMs = ticks[0] + sinceMs
      const daily = [...new Set(shown.map((time) => time.slice(0, 10)))].map(
        (date) => ticks[shown.findIndex((time) => time >= `${date} ${two(hour)}:${two(minute)}`)],
      )
      const hourly = ticks.filter((_, index) => shown[index].endsWith(two(minute)))
      expect(parseSchedule(`${minute} ${hour} * * *`, timeZone)(afterMs)).toBe(daily.find((atMs) => atMs > afterMs))
      expect(parseSchedule(`${minute} * * * *`, timeZone)(afterMs)).toBe(hourly.find((atMs) => atMs > afterMs))
    }),
    { ...seeded, numRuns: 200 },
  )
})

test('six fields start with seconds', () => {
  expect(parseSchedule('*/2 * * * * *', 'UTC')(10_500)).toBe(12_000)
})

test.each([
  '2030-01-01T00:00:00',
  '2030-01-01 00:00:00',
  '2030-01-01',
  '',
  '* * * *',
  '0 0 0 1 1 * 2030',
  '61 * * * *',
  '@reboot',
])('%j is not a schedule', (text) =>
  expect(refusal(() => parseSchedule(text, 'UTC'))).toContain('is not a schedule like'),
)

test.each([
  ['0 0 30 2 *', 'UTC'],
  ['0 0 31 4,6 *', 'Asia/Tokyo'],
  ['* * 2 25-31 3 +0', 'Europe/Berlin'],
])('%j never comes in %s, and is refused', (text, zone) =>
  expect(refusal(() => parseSchedule(text, zone))).toContain('never comes'),
)

test.each(['', 'Berlin', '+01:00', 'UTC+1'])('%j is not a time zone', (zone) => {
  expect(refusal(() => checkTimezone(zone))).toContain('is not a time zone')
})

test('a schedule never reads the system clock', () => {
  const stop = () => {
    throw new Error('read the clock')
  }
  vi.stubGlobal(
    'Date',
    new Proxy(Date, {
      construct: (target, values) => (values.length === 0 ? stop() : new target(...values)),
      get: (target, key) => (key === 'now' ? stop : target[key]),
    }),
  )
  expect(parseSchedule('0 3 * * *', 'Europe/Berlin')(0)).toBe(120 * minuteMs)
})

test('any pattern is refused, or gives a later time', () => {
  const part = fc.constantFrom('*', '*', '*', '1', '2', '31', '1-5', '*/7', '1,2', 'L', '5#5', '?', '15W', '\u001b')
  fc.assert(
    fc.property(fc.array(part, { minLength: 5, maxLength: 6 }), fc.integer({ min: 0, max: 4e12 }), (parts, atMs) => {
      const later = () => expect(parseSchedule(parts.join(' '), 'Europe/Berlin')(atMs)).toBeGreaterThan(atMs)
      expect(refusal(later) ?? '').not.toMatch(unfit)
    }),
    seeded,
  )
})
