import type { Records } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Cipher } from '../model/secret.ts'
import type { Store } from '../store/store.ts'
import type { Clock } from '../util/clock.ts'
import type { MessageSigner } from '../wire/signing.ts'
import { Catalog } from './catalog.ts'
import { Claims } from './claims.ts'
import { isHistory } from './history.ts'
import { HostNames } from './host-names.ts'
import { Quotas } from './quotas.ts'
import { Results } from './results.ts'
import { Secrets } from './secrets.ts'

/** The replicated state of workloads. Each part defines how its kinds of record merge. */
export interface CatalogParts {
  catalog: Catalog
  claims: Claims
  hostNames: HostNames
  quotas: Quotas
  results: Results
  secrets: Secrets
}

/** Without a `cipher`, the node replicates secrets, and can neither set nor read them. */
export function createCatalog(
  clock: Clock,
  {
    store,
    records,
    roster,
    messageSigner,
  }: { store: Store; records: Records; roster: Roster; messageSigner: MessageSigner },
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
  }
}
