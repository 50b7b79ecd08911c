import type { Records } from '../mesh/records.ts'
import type { Cipher } from '../model/secret.ts'
import type { Clock } from '../util/clock.ts'
import { Catalog } from './catalog.ts'
import { Claims } from './claims.ts'
import { isHistory } from './history.ts'
import { HostNames } from './host-names.ts'
import { Quotas } from './quotas.ts'
import { Results } from './results.ts'
import { Secrets } from './secrets.ts'
import { Takeovers, type TakeoversParts } from './takeovers.ts'

/** The replicated state of workloads. Each part defines how its kinds of record merge. */
export interface CatalogParts {
  catalog: Catalog
  claims: Claims
  hostNames: HostNames
  quotas: Quotas
  results: Results
  secrets: Secrets
  takeovers: Takeovers
}

/** Without a `cipher`, the node replicates secrets, and can neither set nor read them. */
export function createCatalog(
  clock: Clock,
  { store, records, roster, messageSigner }: TakeoversParts & { records: Records },
  cipher: Cipher | undefined,
): CatalogParts {
  const catalog = new Catalog(clock, store, records, roster, messageSigner)
  const results = new Results(records, roster, catalog)
  records.historyTest = (record) => isHistory(record, catalog, results)
  return {
    catalog,
    claims: new Claims(store, records, roster, catalog),
    hostNames: new HostNames(catalog),
    quotas: new Quotas(records, roster),
    results,
    secrets: new Secrets(records, roster, cipher),
    takeovers: new Takeovers({ store, roster, messageSigner }, catalog),
  }
}
