/** An import of `node:http` reads each of its exports, and on Node 22 and later `WebSocket` then loads all of undici. */
export const http: typeof import('node:http') = process.getBuiltinModule('node:http')
