import { readFileSync } from 'node:fs'
import { type IncomingMessage, request } from 'node:http'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import type { Browser, Locator, Page } from 'playwright-core'
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { timing } from '../../src/model/limits.ts'
import { standIn } from '../cli/program.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { launch, noBrowser, startUi } from './browser.ts'

// One mesh and one browser for all. n1 serves the page, n2 owns the workloads, and w1 is a worker.

const cluster = sharedCluster({ proxied: true })
const markup = '<img src=/planted onerror=alert(1)><b>bold</b>'
let n1: TestNode
let n2: TestNode
let w1: TestNode
let ui: Awaited<ReturnType<typeof startUi>>

beforeAll(async () => {
  n1 = await cluster.add('n1')
  ;[n2, w1, ui] = await Promise.all([
    cluster.add('n2'),
    cluster.add('w1', { role: 'worker', labels: { zone: 'edge' } }),
    startUi(cluster, n1),
  ])
  await cluster.linked(n2, w1)
})

describe('the server', () => {
  async function ask(path: string, headers: Record<string, string> = {}, method = 'GET') {
    const answer = await new Promise<IncomingMessage>((resolve, reject) => {
      request({ host: '127.0.0.1', port: ui.port, path, method, headers, agent: false }, resolve)
        .on('error', reject)
        .end()
    })
    return { status: answer.statusCode, headers: answer.headers, body: await text(answer) }
  }
  const bearer = () => ({ authorization: `Bearer ${ui.token}` })

  test('listens on loopback only', () => {
    const port = ui.port.toString(16).toUpperCase().padStart(4, '0')
    const table = readFileSync('/proc/net/tcp', 'utf8') + readFileSync('/proc/net/tcp6', 'utf8')
    const listening = [...table.matchAll(new RegExp(`(\\w+):${port} 0+:0000 0A`, 'g'))].map(([, address]) => address)
    expect(listening).toEqual(['0100007F', '00000000000000000000000001000000'])
  })

  test('answers with data only to the token, and only in its header', async () => {
    expect(JSON.parse((await ask('/v1/self', bearer())).body).name).toBe('n1')
    for (const path of ['/v1/self', '/verdict', `/v1/self?token=${ui.token}`])
      expect((await ask(path)).status).toBe(401)
    expect((await ask('/v1/self', { authorization: `Bearer ${ui.token}x` })).status).toBe(401)
    expect((await ask('/v1/nodes/w1/drain', {}, 'POST')).status).toBe(401)
    expect((await n1.sees(w1))?.draining).toBe(false)
  })

  test('refuses another Host or Origin even with the token, and allows a tunnel', async () => {
    const foreign: Record<string, string>[] = [
      { host: 'berth.example' },
      { host: `127.0.0.1.example:${ui.port}` },
      { origin: 'http://berth.example' },
      { origin: `http://127.0.0.1:${ui.port + 1}` },
      { origin: 'null' },
    ]
    for (const headers of foreign) {
      for (const path of ['/', '/v1/self']) expect((await ask(path, { ...bearer(), ...headers })).status).toBe(403)
    }
    expect(
      (await ask('/v1/self', { ...bearer(), host: 'localhost:9000', origin: 'http://localhost:9000' })).status,
    ).toBe(200)
  })

  test('passes on no route that the page does not need', async () => {
    const others = ['POST /v1/invites', 'GET /v1/secrets', 'PUT /v1/workloads/x', 'POST /v1/nodes/w1/forget']
    for (const [method, path = ''] of [...others, 'GET /v1/nodes/../secrets'].map((route) => route.split(' '))) {
      expect((await ask(path, bearer(), method)).body).toContain('the dashboard has no such route')
    }
    const slashed = await ask('/v1/nodes/w1%2Fforget%3F/drain', bearer(), 'POST')
    expect(JSON.parse(slashed.body).message).toContain('there is no node "w1/forget?"')
  })

  test('sends its policy with the page, with data and with a refusal', async () => {
    for (const { headers } of [await ask('/'), await ask('/v1/self', bearer()), await ask('/v1/self')]) {
      expect(headers['content-security-policy']).toMatch(
        /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/,
      )
      expect(headers['content-security-policy']).not.toMatch(/unsafe|\*|http|data:/)
    }
  })

  test('says so when its port is taken', async () => {
    const { status, stderr } = await n1.cli('ui', '--port', String(ui.port))
    expect([status, stderr]).toEqual([1, expect.stringMatching(/cannot listen on port \d+.*Give another --port/)])
  })
})

describe.skipIf(noBrowser)('the page (needs chromium on PATH)', () => {
  let browser: Browser
  let page: Page
  const faults: string[] = []

  const panel = (name: string | RegExp) => page.getByRole('region', { name, exact: true })
  const button = (name: string, within: Page | Locator = page) => within.getByRole('button', { name, exact: true })
  const shows = (where: Locator, wanted: string | RegExp) => where.filter({ hasText: wanted }).first().waitFor()
  const open = (hash: string) => page.goto(`${ui.origin}/#/${hash}`)
  const confirm = async (verb: string) => {
    await button(verb).click()
    await button(verb, page.getByRole('dialog')).click()
  }

  /** A test that changes a service has its own. */
  async function serve(name: string) {
    await cluster.until(async () => (await n2.sees(w1))?.ready)
    await n2.apply({ name, command: ['sleep', '600'], nodes: ['n1', 'w1'], prefer: 'zone=edge' })
    await cluster.until(async () => (await n1.condition(name, 'Ready'))?.status === 'True')
  }

  beforeAll(async () => {
    const talk = 'printf "\\033[31m%s\\033[0m\\n" "$0"; printf "bell\\a\\n" >&2; until [ -e "$1" ]; do sleep 0.2; done'
    const command = ['sh', '-c', `${talk}; echo later; exec sleep 600`, markup, `${cluster.dir}/go`]
    await n2.apply({ name: 'talker', command, nodes: ['n2'] })
    await serve('web')
    browser = await launch()
    page = await (await browser.newContext()).newPage()
    page.setDefaultTimeout(45_000)
    page.on('pageerror', (error) => faults.push(String(error)))
    page.on('console', (message) => /Content Security Policy/i.test(message.text()) && faults.push(message.text()))
    page.on('request', (asked) => {
      const url = asked.url().replace(/#.*/, '')
      if (!url.startsWith(`${ui.origin}/`) || url.includes(ui.token) || url.includes('planted')) faults.push(url)
    })
  })
  beforeEach(async () => {
    await page.goto('about:blank')
    await page.goto(ui.url)
    await panel('Mesh').waitFor()
  })

  afterEach(async () => {
    await cluster.restore(n1, n2, w1)
    await page.unrouteAll({ behavior: 'wait' })
    expect(faults.splice(0), 'errors, breaches of the policy, and stray requests').toEqual([])
  })
  afterAll(() => browser?.close())

  test('asks for the token, then takes it out of the address and keeps it over a reload', async () => {
    const page = await (await browser.newContext()).newPage()
    onTestFinished(() => page.context().close())
    const mesh = page.getByRole('region', { name: 'Mesh', exact: true })
    await page.goto(ui.origin)
    await shows(page.getByRole('alert'), /no valid token.*berth ui/)
    await page.goto(ui.url)
    await mesh.waitFor()
    expect(page.url()).toBe(`${ui.origin}/`)
    await page.reload()
    await mesh.waitFor()
    expect(ui.output.stderr + n1.diagnostics()).not.toContain(ui.token)
  })

  test('draws each node with its role, readiness and link', async () => {
    for (const name of ['n1: peer, ready, this node', 'n2: peer, ready, direct', 'w1: worker, ready, direct']) {
      await panel('Mesh').getByRole('link', { name }).waitFor()
    }
    expect(await panel('Mesh').locator('.topology line.direct').count()).toBe(2)
    await shows(panel('Nodes').getByRole('row', { name: /^w1/ }), 'zone=edge')
  })

  test("shows a workload's conditions and progress", async () => {
    await panel('Workloads').getByRole('link', { name: /^web/ }).click()
    await shows(panel('Status'), /owner n2.*1 of 1 healthy/)
    const conditions = await page.getByRole('list', { name: 'Conditions' }).locator('span').allTextContents()
    expect(conditions).toEqual([
      'Ready True',
      'Progressing False',
      'Degraded False',
      'Suspended False',
      'RuntimeReady True',
    ])
  })

  test("shows a lost answer with its remedy, and then its adoption, from another peer's log", async () => {
    await n2.apply({ name: 'lost', command: ['sleep', '600'], nodes: ['w1'], replicas: 0 })
    await open('workload/lost')
    await cluster.until(async () => (await n2.sees(w1))?.ready)
    for (const peer of [n1, n2]) cluster.traffic(w1, peer, 'swallow')
    await n2.api('POST', '/v1/workloads/lost/changes', { do: 'scale', replicas: 1 })
    await shows(panel('1 unsettled decision'), /lost\/0 was sent to w1.*berth node forget w1/)
    await button('Ask again now').click()
    await shows(page.getByRole('status'), '0 of 1 decision settled')
    await shows(panel('Timeline'), /no answer.*may be running there/)
    await panel('Mesh').getByRole('link', { name: 'w1: worker, offline' }).waitFor()
    cluster.heal()
    await shows(panel('Timeline'), /The answer from w1 was lost. n2 found the copy there/)
    const steps = await panel('Timeline').locator('ol li').allTextContents()
    expect(steps.map((step) => step.replace(/ \d.*/, ''))).toEqual(['sent', 'no answer', 'adopted'])
    await panel(/unsettled/).waitFor({ state: 'detached' })
    expect(cluster.copies('lost')).toEqual(['w1'])
    // It would keep w1 from being drained.
    await n2.delete('lost')
  })

  test('follows output as it is written, and keeps it text', async () => {
    await open('workload/talker')
    await button('Follow').click()
    await shows(page.getByRole('log'), 'bell')
    cluster.file('go', '')
    await shows(page.getByRole('log'), 'later')
    const lines = await page.getByRole('log').locator('div').allTextContents()
    expect(lines.sort()).toEqual([markup, 'bell\\u{7}', 'later'])
    expect(await page.locator('main img').count()).toBe(0)
  })

  test('scales by keyboard alone, and only once it is confirmed', async () => {
    await serve('scaled')
    await open('workload/scaled')
    await page.getByRole('heading', { name: 'scaled', exact: true }).waitFor()
    for (const key of ['Tab', 'Enter']) await page.keyboard.press(key)
    await page.getByRole('dialog', { name: 'Scale scaled?' }).waitFor()
    for (const key of ['ArrowUp', 'ArrowUp', 'Escape']) await page.keyboard.press(key)
    await page.locator('dialog').waitFor({ state: 'detached' })
    await page.keyboard.press('Enter')
    await page.getByRole('dialog').waitFor()
    await page.keyboard.press('2')
    await shows(page.getByRole('dialog'), /1 → 2(?!\d)/)
    await page.keyboard.press('Enter')
    await shows(page.getByRole('status'), 'scaled is scaled to 2')
    await shows(panel('Status'), /generation 2.*2 of 2 healthy/)
    expect(cluster.copies('scaled')).toHaveLength(2)

    await open('audit')
    await page.getByLabel('Type').selectOption('workload')
    await page.getByLabel('Search entries').fill('Scaled by a scale')
    await shows(panel('Entries'), 'Searched 0 to')
    expect(await panel('Entries').locator('td.text').allTextContents()).toEqual([
      expect.stringContaining('generation 2, by a scale to 2'),
    ])
    await page.getByLabel('Type').selectOption('invite')
    await shows(panel('Entries'), 'Nothing matches.')
  })

  test('does nothing to a workload that was made again while the question was open', async () => {
    const spec = { name: 'twin', command: 'true', replicas: 0 }
    await n1.apply(spec)
    await open('workload/twin')
    for (const verb of ['Restart', 'Delete']) {
      await button(verb).click()
      await n1.api('DELETE', '/v1/workloads/twin?force=true')
      const { uid } = await n1.apply(spec)
      await button(verb, page.getByRole('dialog')).click()
      await shows(page.getByRole('dialog').getByRole('alert'), 'twin was deleted and made again')
      expect(await n1.workload('twin')).toMatchObject({ uid, generation: 1, deleting: false })
      await button('Cancel').click()
    }
  })

  test('shows a schedule, and says truly what a restart of it does', async () => {
    await n1.apply({
      name: 'yearly',
      kind: 'job',
      command: ['sh', '-c', 'exit 1'],
      schedule: '0 0 1 7 *',
      nodes: ['n1'],
    })
    await n1.api('POST', '/v1/workloads/yearly/changes', { do: 'suspend' })
    await open('workload/yearly')
    await shows(panel('Status'), /generation 2.*Commandsh -c 'exit 1'Schedule0 0 1 7 \* in UTC/)
    await confirm('Restart')
    await shows(page.getByRole('status'), /^yearly is at generation 3. yearly stays suspended, and nothing starts/)
    await shows(panel('Status'), 'generation 3')
    await confirm('Resume')
    await shows(panel('Status'), /generation 4.*Next run\d+ Ju[nl] \d\d:\d\d:00, in \d|generation 4.*Next run\d\d:/)
    await confirm('Restart')
    await shows(page.getByRole('status'), 'yearly is to run once now')
    await shows(panel('Status'), /Last run.*:\d\d failed/)
  })

  test('promotes past a stage that ran nothing new only when told to', async () => {
    const spec = { name: 'staged', command: ['sleep', '600'], nodes: ['n1'], update: { stages: ['zone=edge'] } }
    await n1.apply(spec)
    await n1.apply({ ...spec, image: 'example.invalid/next', replicas: 0 })
    await open('workload/staged')
    await shows(panel('Status'), /Imageexample.invalid\/next.*Stage1 of 1/)
    await confirm('Promote')
    await shows(page.getByRole('dialog').getByRole('alert'), 'has not passed stage 1')
    await page.getByLabel('Go on although').check()
    await button('Promote', page.getByRole('dialog')).click()
    await shows(page.getByRole('status'), 'staged is promoted')
  })

  test('keeps the focus when a list is sorted anew, and near it when its row goes', async () => {
    const spec = { name: 'zebra', command: 'true', replicas: 0, selector: 'nowhere' }
    await n1.apply(spec)
    const links = panel('Workloads').getByRole('link')
    await links.filter({ hasText: 'zebra' }).focus()
    await n1.apply({ ...spec, replicas: 1 })
    await shows(links, /zebra.*NoMatch/)
    expect(await page.locator(':focus').textContent()).toMatch(/^zebra/)
    await n1.delete('zebra')
    await links.filter({ hasText: 'zebra' }).waitFor({ state: 'detached' })
    expect(await page.locator(':focus').textContent()).toMatch(/^Workloads/)
  })

  test('refuses a restart that was asked of an older generation, and carries out the next', async () => {
    await serve('again')
    await open('workload/again')
    await shows(panel('Status'), 'generation 1')
    await button('Restart').click()
    await n1.api('POST', '/v1/workloads/again/changes', { do: 'scale', replicas: 2 })
    await button('Restart', page.getByRole('dialog')).click()
    await shows(page.getByRole('dialog').getByRole('alert'), 'again is at generation 2, not 1')
    await button('Cancel').click()
    await shows(panel('Status'), /generation 2.*2 of 2 healthy/)
    const before = (await n2.instances('again')).map(({ id }) => id)
    await confirm('Restart')
    await cluster.until(async () =>
      (await n2.instances('again')).some(({ id, healthy }) => healthy && !before.includes(id)),
    )
    await shows(panel('Timeline').getByRole('listitem'), /Slot 0.*unloaded.*placed/)
  })

  test('deletes once it is confirmed, and not on a second Enter', async () => {
    await serve('doomed')
    await open('workload/doomed')
    await page.getByRole('heading', { name: 'doomed', exact: true }).waitFor()
    await button('Delete').press('Enter')
    await page.getByRole('dialog').waitFor()
    await page.keyboard.press('Enter')
    await page.locator('dialog').waitFor({ state: 'detached' })
    expect((await n1.workload('doomed'))?.deleting).toBe(false)
    await confirm('Delete')
    await shows(page.getByRole('main'), 'There is no workload called doomed')
    expect(cluster.copies('doomed')).toEqual([])
  })

  test('drains a node, and uncordons it', async () => {
    await serve('moved')
    expect(cluster.copies('moved')).toEqual(['w1'])
    await panel('Mesh').getByRole('link', { name: /^w1:/ }).click()
    await confirm('Drain')
    await shows(panel('Drain'), 'Done')
    expect(cluster.copies('moved')).toEqual(['n1'])
    await confirm('Uncordon')
    await cluster.until(async () => (await n1.sees(w1))?.ready)
  })

  test('verifies every log, and pages through their entries as text', async () => {
    // More than one page of entries.
    for (let count = 0; count < 30; count++) await n2.invite('client')
    await open('audit')
    await shows(panel('Verification'), /entries in 3 logs passed every check/)
    await page.getByLabel('Log', { exact: true }).selectOption({ label: 'Log of n2' })
    await shows(panel('Entries').getByRole('row'), /invite\.created/)
    const rows = panel('Entries').locator('tbody tr')
    const top = async () => Number(await rows.locator('td').first().textContent())
    const seen = await rows.allTextContents()
    expect(seen).toHaveLength(30)
    for (let index = await top(); index >= 30; index = await top()) {
      await button('Older').click()
      await cluster.until(async () => (await top()) < index)
      seen.push(...(await rows.allTextContents()))
    }
    expect(seen.at(-1)).toMatch(/^0/)
    expect(seen.join()).toContain(markup)
    await shows(panel('Entries').getByRole('row'), /witnessed/)
    await page.getByLabel('Log', { exact: true }).selectOption({ label: 'Log of n1' })
    await shows(panel('Entries'), /asked for service/)
  })

  test('names the entry that was changed on its way, and then vouches for none', async () => {
    const id = await n1.id()
    const dir = await standIn((asked, answer) => {
      const onward = request({ socketPath: join(n1.dir, 'api.sock'), path: asked.url }, async (real) => {
        answer.writeHead(real.statusCode ?? 500)
        if (!asked.url?.startsWith(`/v1/audit/logs/${id}`)) return real.on('error', () => answer.destroy()).pipe(answer)
        return answer.end((await text(real)).replace(/("index":1,.*?"time":")2/, '$11'))
      })
      answer.on('close', () => onward.destroy())
      onward.on('error', () => answer.destroy()).end()
    })
    const other = await browser.newPage()
    onTestFinished(() => other.close())
    await other.goto((await startUi(cluster, n1, dir)).url)
    await other.getByRole('link', { name: 'Audit log' }).click()
    await other.getByText('Verification failed').waitFor()
    await other.getByText(/^n1: entry [12] /).waitFor()
    await shows(other.getByRole('row'), 'in doubt')
    expect(await other.getByText('witnessed', { exact: true }).count()).toBe(0)
  })

  test("follows the system's theme unless one is chosen", async () => {
    const isDark = () => page.evaluate('Number(/\\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128')
    expect(await isDark()).toBe(false)
    await page.emulateMedia({ colorScheme: 'dark' })
    expect(await isDark()).toBe(true)
    await page.getByLabel('Theme').selectOption('light')
    await cluster.until(async () => !(await isDark()))
  })

  test('fits a phone in every view', async () => {
    onTestFinished(() => page.setViewportSize({ width: 1280, height: 720 }))
    await page.setViewportSize({ width: 360, height: 740 })
    const views = {
      '': 'Latest decisions',
      'workload/web': 'Timeline',
      [`node/${await n1.id()}`]: 'Instances',
      audit: 'Entries',
    }
    for (const [hash, name] of Object.entries(views)) {
      await open(hash)
      await panel(name).locator('tbody tr, li').first().waitFor()
      expect(await page.evaluate('document.documentElement.scrollWidth'), hash).toBe(360)
      const cramped = `[...document.querySelectorAll('.scroll')].filter((one) => one.scrollWidth > one.clientWidth).length`
      expect(await page.evaluate(cramped), hash).toBe(0)
    }
    const row = panel('Entries').locator('tbody tr').first()
    expect(await row.locator('time').isVisible()).toBe(true)
    expect((await row.locator('td.text').boundingBox())?.width).toBeGreaterThan(280)
  })

  test('draws one page of 1,000 instances, with the one in trouble first', async () => {
    // Copies of a real one: starting a thousand would take the time of the whole suite.
    const [real] = await n1.instances('web')
    const changes = Array.from({ length: 1000 }, (_, slot) => ({
      type: 'added',
      object: { ...real, id: `copy-${slot}`, slot, ...(slot === 777 && { state: 'backoff', message: markup }) },
    }))
    const body = [...changes, { type: 'synced' }].map((line) => `${JSON.stringify(line)}\n`).join('')
    await page.route('**/v1/watch/instances?*', (route) => route.fulfill({ body }))
    await open('workload/web')
    await page.reload()
    const rows = panel('Instances').locator('tbody tr')
    await shows(panel('Instances'), '1–20 of 1,000')
    expect(await rows.count()).toBe(20)
    expect(await rows.first().textContent()).toMatch(/^777.*backoff.*<b>bold<\/b>$/)
    await button('Next', panel('Instances')).click()
    await shows(panel('Instances'), '21–40 of 1,000')
    await page.getByLabel('Filter instances').fill('web/999')
    await shows(panel('Instances'), '1–1 of 1')
  })

  test('says that it leaves older finished jobs out, and still opens one', async () => {
    await n1.apply({ name: 'oldest', kind: 'job', command: 'true' })
    await n1.ok('wait', 'oldest', '--for', 'condition=Complete')
    const jobs = Array.from({ length: 50 }, (_, at) => ({
      name: `zz-${at}`,
      kind: 'job',
      command: 'true',
      replicas: 0,
    }))
    await n1.api('POST', '/v1/workloads', jobs)
    await open('workload/oldest')
    await page.reload()
    await shows(panel('Workloads'), 'Older finished jobs are not shown')
    await shows(panel('Instances'), 'exited 0')
    await page.getByLabel('Filter workloads').fill('oldest')
    await shows(panel('Workloads'), 'Nothing matches')
    await button('Load more').click()
    await panel('Workloads')
      .getByRole('link', { name: /^oldest/ })
      .waitFor()
    expect(await button('Load more').count()).toBe(0)
    await page.getByLabel('Filter workloads').fill('')
    await open('workload/web')
  })

  test('stops looking live when its requests hang', async () => {
    const other = await page.context().newPage()
    onTestFinished(() => other.close())
    await other.clock.install()
    await other.goto(ui.origin)
    await other.getByText('Live', { exact: true }).waitFor()
    await new Promise((held) => other.route('**/v1/nodes', held))
    await other.clock.fastForward(timing.cliMs + timing.callMs)
    await shows(other.getByRole('alert'), '"berth ui" does not answer')
  })

  test('says when the daemon is gone, comes back with it and its output, and says when a log or the dashboard is away', async () => {
    const counting = 'echo 1; until [ -e "$0" ]; do sleep 0.2; done; seq 2 300; exec sleep 600'
    await n2.apply({ name: 'counter', command: ['sh', '-c', counting, `${cluster.dir}/count`], nodes: ['n2'] })
    // Its own, since it is stopped.
    const ui = await startUi(cluster, n1)
    const page = await browser.newPage()
    onTestFinished(() => page.close())
    await page.goto(ui.url)
    await page.getByText('Live', { exact: true }).waitFor()
    await page.goto(`${ui.origin}/#/workload/counter`)
    await cluster.until(() => cluster.copies('counter').length > 0)
    await button('Follow', page).click()
    await shows(page.getByRole('log'), '1')
    await n1.kill()
    cluster.file('count', '')
    await shows(page.getByRole('alert'), /The daemon is gone.*What you see is from \d\d:\d\d:\d\d/)
    expect(await button('Delete', page).isDisabled()).toBe(true)
    await n1.start()
    await page.getByRole('alert').waitFor({ state: 'detached' })
    await shows(page.getByRole('log'), '300')
    const lines = await page.getByRole('log').locator('.stdout').allTextContents()
    expect(lines).toEqual(Array.from({ length: 300 }, (_, at) => String(at + 1)))
    await n2.apply({ name: 'after', command: 'true', replicas: 0 })
    await shows(page.getByRole('region', { name: 'Workloads' }), 'after')

    await w1.stop()
    await page.getByRole('link', { name: 'w1: worker, offline' }).waitFor()
    await page.getByRole('link', { name: 'Audit log' }).click()
    await page.getByText('Verified in part').waitFor()
    await page.getByText("Out of reach: the log of w1. Only a witness's mirror").waitFor()
    ui.child.kill('SIGINT')
    expect((await ui.done).status).toBe(0)
    await shows(page.getByRole('alert'), 'The dashboard has stopped')
  })
})
