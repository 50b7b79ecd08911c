import { defineConfig } from 'vitest/config'

/** They mock modules, timers or Node's prototypes, or change their user, so each gets a process of its own. */
const isolated = [
  'test/adapters/**/*.test.ts',
  'test/api/json-body.test.ts',
  'test/audit/{signatures,verify}.test.ts',
  'test/cli/push.test.ts',
  'test/supervisor/{container,engine}.test.ts',
]

/** They only compute. Their large heaps would slow every `spawn`, so they keep apart from the tests of real programs. */
const pure = ['test/{archive,compose,dataplane,images,model,protocol,scale,scheduler,sim,store,util,wire}/**/*.test.ts']

export default defineConfig({
  test: {
    // Tests wait on conditions, so these only bound a failure.
    testTimeout: 90_000,
    hookTimeout: 90_000,
    // Most tests wait for real daemons rather than compute.
    maxWorkers: 3,
    // What is built needs no transforming.
    server: { deps: { external: [/\/dist\//] } },
    // Loading the code anew for each file would take a tenth of the suite's time.
    projects: [
      { extends: true, test: { name: 'isolated', include: isolated } },
      {
        extends: true,
        test: { name: 'real', include: ['test/**/*.test.ts'], exclude: [...isolated, ...pure], isolate: false },
      },
      { extends: true, test: { name: 'pure', include: pure, isolate: false } },
    ],
  },
})
