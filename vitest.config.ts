import { defineConfig } from 'vitest/config'

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    // Tests wait on conditions, so these only bound a failure.
    testTimeout: 90_000,
    hookTimeout: 90_000,
    // Most tests wait for real daemons rather than compute.
    maxWorkers: 3,
    // What is built needs no transforming.
    server: { deps: { external: [/\/dist\//] } },
  },
})
