import { readEnvFile } from './env-file.ts'
import type { Project } from './load.ts'
import type { Section } from './section.ts'
import type { Service } from './service.ts'

/** The pairs of a mapping. One with no value takes that of the variable of its name, and is left out if that is not set. */
export function pairsOf(project: Project, section: Section): [string, string | undefined, Section][] {
  return section.entries().map(([name, value]) => [name, value.text() ?? project.scopeOf(value).lookUp(name), value])
}

export function convertEnvironment(service: Service, project: Project): void {
  const { section } = service
  for (const [field, files, own] of [
    ['env', 'env_file', 'environment'],
    ['labels', 'label_file', 'labels'],
  ] as const) {
    const found = new Map<string, string>()
    const pairs = pairsOf(project, section.get(own))
    for (const item of section.get(files).items()) {
      const path = (item.isMapping ? item.get('path') : item).required()
      const required = !item.isMapping || (item.get('required').flag() ?? true)
      const format = item.isMapping ? item.get('format').text() : undefined
      if (format !== undefined && format !== 'raw') item.get('format').refuse('must be raw, or be left out')
      const file = path && project.pathOf(item, path)
      const bytes = file && project.read(item, file, required)
      const scope = project.scopeOf(item)
      const lookUp = (name: string): string | undefined =>
        scope.lookUp(name) ?? pairs.find(([key]) => key === name)?.[1]
      if (file && bytes) readEnvFile(bytes, project.shown(file), { ...scope, lookUp }, found, format === 'raw')
    }
    for (const [name] of pairs) found.delete(name)
    for (const [name, value] of found) service.put(field, name, value, section.get(files))
    for (const [name, value, from] of pairs) {
      const text = field === 'labels' ? (from.text() ?? '') : value
      if (text !== undefined) service.put(field, name, text, from)
    }
  }
}
