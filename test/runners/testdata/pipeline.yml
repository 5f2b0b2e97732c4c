include:
  - local: .gitlab-ci-template.yml
    inputs:
      name: prod
      image: localhost/fluxstrap
      path: clusters/prod
      kubeconfig: access/kubeconfig

  - component: $CI_SERVER_FQDN/$CI_PROJECT_PATH/fluxstrap@$CI_COMMIT_SHA
    inputs:
      name: staging
      image: localhost/fluxstrap
      path: clusters/$STAGING_NAME
      kubeconfig-from: none
      kustomizations: |
        - name: apps
          path: apps
          targetNamespace: apps
          commonMetadata:
            annotations: {note: "it's ${kept} for Flux; $(not run)"}
      plan-rules:
        - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      bootstrap-rules: [{when: never}]
      uninstall-rules: [{when: never}]

default:
  image: localhost/base
  before_script: [test ! -e /usr/local/bin/fluxstrap]

variables:
  STAGING_NAME: staging
  # The repository is the job's own. Its host is a Gitea, whatever the runner says.
  FLUXSTRAP_GIT_HOST: none
  FLUXSTRAP_COMPONENTS: source-controller,kustomize-controller
  # An include's input wins over the first, and one that was left out does not hide the second.
  FLUXSTRAP_PATH: clusters/other
  FLUXSTRAP_KUSTOMIZATIONS: '[{name: shared, path: shared}]'

.prod:
  image:
    docker: {user: "12345"}

# gitlab-ci-local does not keep the report for the widget.
prod-plan:
  artifacts:
    paths: [.fluxstrap]

provision:
  stage: build
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - mkdir access
    - echo "$CLUSTER_ACCESS" > access/kubeconfig
  artifacts:
    paths: [access]

announce:
  stage: .post
  needs: [prod-bootstrap]
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - echo "$FLUXSTRAP_OUT_COMMAND reached $FLUXSTRAP_OUT_REVISION"
