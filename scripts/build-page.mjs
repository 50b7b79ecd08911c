// Bundles the dashboard into dist/web/. Its types are checked by `npm run lint`.
import { copyFileSync, readFileSync } from 'node:fs'
import { build } from 'esbuild'

export async function buildPage() {
  await build({
    entryPoints: ['src/web/main.tsx', 'src/web/main.css'],
    outdir: 'dist/web',
    bundle: true,
    minify: true,
    format: 'esm',
    target: 'es2023',
    banner: { js: `/* Includes Preact.\n\n${readFileSync('node_modules/preact/LICENSE', 'utf8')}*/` },
  })
  for (const name of ['index.html', 'icon.svg']) copyFileSync(`src/web/${name}`, `dist/web/${name}`)
}
