name: flux
on: [push, workflow_dispatch]

# The repository is the job's own. Its host is a Gitea, whatever the runner says.
env:
  FLUXSTRAP_GIT_HOST: none
  FLUXSTRAP_COMPONENTS: source-controller,kustomize-controller

jobs:
  bootstrap:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - id: plan
        uses: ./
        with:
          command: plan
          path: clusters/prod
          kubeconfig: ${{ secrets.NOT_SET_YET }}
          sync-token: ${{ secrets.SYNC_TOKEN }}
      - id: mistake
        uses: ./
        continue-on-error: true
        with:
          command: bootstrap
          path: clusters/prod
          interval: soon
      - id: bootstrap
        uses: ./
        with:
          command: bootstrap
          path: clusters/prod
          kubeconfig: ${{ secrets.KUBECONFIG }}
          kubeconfig-out: made/for/later/kubeconfig
          sync-token: ${{ secrets.SYNC_TOKEN }}
          git-ca: ${{ vars.GIT_CA }}
      - name: Read the outputs
        env:
          PLAN: ${{ toJSON(steps.plan.outputs) }}
          MISTAKE: ${{ toJSON(steps.mistake.outputs) }}
          OUTCOME: ${{ steps.mistake.outcome }}
          BOOTSTRAP: ${{ toJSON(steps.bootstrap.outputs) }}
        run: |
          echo "{\"plan\": $PLAN, \"mistake\": $MISTAKE, \"outcome\": \"$OUTCOME\", \"bootstrap\": $BOOTSTRAP}" > outputs.json

  uninstall:
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - id: uninstall
        uses: ./
        with:
          command: uninstall
          kubeconfig: made/for/later/kubeconfig
