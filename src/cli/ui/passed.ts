/** The routes of the daemon's API that the page uses. No other is passed on: none for invites, secrets or new work. */
export const passedRoutes = [
  'GET /v1/self',
  'GET /v1/nodes',
  'GET /v1/nodes/:name/drain',
  'POST /v1/nodes/:name/drain',
  'POST /v1/nodes/:name/uncordon',
  'POST /v1/nodes/:name/accept',
  'GET /v1/devices',
  'POST /v1/nodes/:name/devices/cordon',
  'POST /v1/nodes/:name/devices/uncordon',
  'POST /v1/nodes/:name/devices/ready',
  'GET /v1/queue',
  'GET /v1/quotas',
  'GET /v1/watch/workloads',
  'GET /v1/watch/instances',
  'GET /v1/workloads/:name',
  'GET /v1/workloads/:name/generations',
  'GET /v1/instances',
  'GET /v1/usage',
  'GET /v1/workloads/:name/logs',
  'POST /v1/workloads/:name/changes',
  'DELETE /v1/workloads/:name',
  'GET /v1/decisions',
  'POST /v1/settle',
  'GET /v1/audit/logs',
  'GET /v1/audit/logs/:node',
] as const

export type PassedRoute = (typeof passedRoutes)[number]

/** The dashboard's one route of its own. The verifier needs Node's cryptography, so it cannot run in the page. */
export const verdictPath = '/verdict'
