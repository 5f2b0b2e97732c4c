# .gitlab-ci.yml
#
# Each include gives three jobs: <name>-plan on merge requests and the default
# branch, <name>-bootstrap on the default branch, and the manual <name>-uninstall.
#
# Set two masked CI/CD variables:
#   FLUXSTRAP_GIT_TOKEN      an access token with the Maintainer role and the api scope
#   FLUXSTRAP_RANCHER_TOKEN  a Rancher API token
include:
  # The kubeconfig is in the state "staging" that GitLab keeps for this project.
  # Until Terraform has made the cluster, the plan says so and passes.
  - project: your-org/fluxstrap
    ref: main
    file: .gitlab-ci-template.yml
    inputs:
      name: staging
      image: $CI_REGISTRY/your-org/fluxstrap:main
      path: clusters/staging
      kubeconfig-from: terraform
      terraform-state: gitlab:staging

  - project: your-org/fluxstrap
    ref: main
    file: .gitlab-ci-template.yml
    inputs:
      name: prod
      image: $CI_REGISTRY/your-org/fluxstrap:main
      path: clusters/prod
      kubeconfig-from: rancher
      rancher-url: https://rancher.example.com
      cluster: prod

# For both clusters.
variables:
  FLUXSTRAP_COMMENT: "true"

# For one cluster.
.prod:
  variables:
    FLUXSTRAP_TIMEOUT: 10m

# For one job.
prod-bootstrap:
  needs: [prod-plan, staging-bootstrap]
  variables:
    FLUXSTRAP_WAIT_FOR_CLUSTER: 20m
