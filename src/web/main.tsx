import { render } from 'preact'
import { takeToken } from './data/token.ts'
import { Page } from './page.tsx'

takeToken()
render(<Page />, document.getElementById('page') ?? document.body)
