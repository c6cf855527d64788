# Copy to .github/workflows/ in a repository with a runfare.toml at its top; docs/deployment.md has the steps.
# The history is kept as a file of the release "runfare-data": caches and artifacts expire, and it must not.
# Some providers' terms bar republishing their prices, so nothing is made public unless you set the repository variable
# RUNFARE_PUBLISH_DIGEST or RUNFARE_PUBLISH_HISTORY to true. Until then the release is a draft, which only writers see.
name: runfare

on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:

concurrency:
  group: runfare # two runs would each continue the same history

permissions: {}

jobs:
  refresh:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
    outputs:
      has_digest: ${{ steps.digest.outcome == 'success' }}
    env:
      RUNFARE_DATA_DIR: runfare-data
      RELEASE: runfare-data
      DRAFT: ${{ vars.RUNFARE_PUBLISH_HISTORY != 'true' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - name: Install runfare
        env:
          SOURCE: ${{ vars.RUNFARE_SOURCE || '.' }} # git+https://HOST/PATH.git@COMMIT; the default suits a fork
        run: pip install "$SOURCE"

      # Any failure here ends the run, so that an empty history never replaces the real one.
      - name: Restore the history
        id: restore
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tags=$(gh release list --limit 1000 --json tagName --jq '.[].tagName')
          if ! grep -qxF "$RELEASE" <<< "$tags"; then
            gh release create "$RELEASE" --draft --prerelease --title "runfare price history" --notes "Kept by a workflow."
          fi
          gh release edit "$RELEASE" --draft="$DRAFT"
          newest=$(gh release view "$RELEASE" --json assets --jq '.assets[] | select(.state == "uploaded") | .name' | sort | tail -n 1)
          mkdir -p "$RUNFARE_DATA_DIR"
          if [ -n "$newest" ]; then
            gh release download "$RELEASE" --pattern "$newest" --output - | gunzip > "$RUNFARE_DATA_DIR/prices.duckdb"
          fi

      - name: Refresh
        env: # one line for each ${NAME} in runfare.toml
          SLACK_WEBHOOK_URL: ${{ secrets.SLACK_WEBHOOK_URL }}
          SMTP_PASSWORD: ${{ secrets.SMTP_PASSWORD }}
          HEARTBEAT_URL: ${{ secrets.HEARTBEAT_URL }}
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
          LAMBDA_API_KEY: ${{ secrets.LAMBDA_API_KEY }}
        run: runfare refresh --quiet --config runfare.toml

      # Also after a failed refresh, which may still have sent alerts. Old copies go only once the new one is up.
      - name: Keep the history
        if: ${{ !cancelled() && steps.restore.outcome == 'success' }}
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          [ -L "$RUNFARE_DATA_DIR/prices.duckdb" ] || exit 0 # only a snapshot that runfare has read back whole
          copy="$RUNNER_TEMP/prices-$(date -u +%Y%m%dT%H%M%SZ).duckdb.gz"
          gzip < "$RUNFARE_DATA_DIR/prices.duckdb" > "$copy"
          gh release upload "$RELEASE" "$copy"
          gh release view "$RELEASE" --json assets --jq '.assets[].name' | sort | head -n -5 |
            xargs -r -n 1 gh release delete-asset --yes "$RELEASE"

      - name: Upload the digest
        id: digest
        if: ${{ !cancelled() && vars.RUNFARE_PUBLISH_DIGEST == 'true' && hashFiles('runfare-data/site/index.html') != '' }}
        uses: actions/upload-pages-artifact@v5
        with:
          path: runfare-data/site

  publish:
    needs: refresh
    if: ${{ !cancelled() && needs.refresh.outputs.has_digest == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
