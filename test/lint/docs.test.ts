import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'

const filesIn = (folder: string, ending: string) =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith(ending))
    .map((name) => join(folder, name))

const manual = filesIn('docs', '.md')
const pages = ['README.md', 'CHANGELOG.md', 'SPEC.md', ...manual, ...filesIn('examples', '.md')]

const proseOf = (page: string) => readFileSync(page, 'utf8').replace(/^ *```.*?^ *```/gms, '')
const headingsOf = (page: string) => [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, text = '']) => text)

/** As GitHub makes it. */
const anchorOf = (heading: string) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-')

const linksOf = (page: string) =>
  [...proseOf(page).matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)\s]*))?\)/g)].map(([, path, anchor]) => ({
    page,
    target: path ? join(dirname(page), path) : page,
    anchor,
  }))

test('every link leads to a file, and to a heading if it names one', () => {
  const links = pages.flatMap(linksOf)
  const broken = links.filter(
    ({ target, anchor }) => !existsSync(target) || (anchor && !headingsOf(target).map(anchorOf).includes(anchor)),
  )
  expect(links.length).toBeGreaterThan(manual.length)
  expect(broken).toEqual([])
})

test('the index lists every page of the manual', () => {
  const listed = linksOf('docs/README.md').map(({ target }) => target)
  expect(manual.filter((page) => !listed.includes(page))).toEqual(['docs/README.md'])
})

test('every page and heading that a message names exists', () => {
  const named = filesIn('src', '.ts').flatMap((file) =>
    [...readFileSync(file, 'utf8').matchAll(/(?:"([^"\n]+)" in )?(docs\/[a-z-]+\.md)/g)].map(
      ([, heading, page = '']) => ({ file, page, heading: heading?.toLowerCase() }),
    ),
  )
  const missing = named.filter(
    ({ page, heading }) =>
      !existsSync(page) || (heading && !headingsOf(page).some((text) => text.toLowerCase() === heading)),
  )
  expect(named.some(({ heading }) => heading)).toBe(true)
  expect(missing).toEqual([])
})
