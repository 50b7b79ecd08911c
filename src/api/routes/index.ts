import type { Route } from '../route.ts'
import { auditRoutes } from './audit.ts'
import { checkupRoutes } from './checkup.ts'
import { decisionRoutes } from './decisions.ts'
import { deviceRoutes } from './devices.ts'
import { imageRoutes } from './images.ts'
import { nodeRoutes } from './nodes.ts'
import { openApiRoute } from './openapi.ts'
import { queueRoute } from './queue.ts'
import { quotaRoutes } from './quotas.ts'
import { secretRoutes } from './secrets.ts'
import { sessionRoutes } from './sessions.ts'
import { tokenRoutes } from './tokens.ts'
import { transferRoutes } from './transfers.ts'
import { usageRoutes } from './usage.ts'
import { watchRoutes } from './watch.ts'
import { workloadRoutes } from './workloads.ts'

/** Every route of the API. */
export const routes = [
  // One area a line.
  ...nodeRoutes,
  ...tokenRoutes,
  ...deviceRoutes,
  ...workloadRoutes,
  ...decisionRoutes,
  queueRoute,
  ...secretRoutes,
  ...quotaRoutes,
  ...auditRoutes,
  ...transferRoutes,
  ...sessionRoutes,
  ...imageRoutes,
  ...watchRoutes,
  ...usageRoutes,
  ...checkupRoutes,
  openApiRoute((): readonly Route[] => routes),
] satisfies Route[]
