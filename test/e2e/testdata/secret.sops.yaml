apiVersion: v1
kind: Secret
metadata:
    name: database
    namespace: default
stringData:
    password: ENC[AES256_GCM,data:Qyj1bXniwaVU0e9Ibe0=,iv:FfOkpEHBnpYxIFzUgY5ibZrEnXclz4ax3ZYz+vkzZ7M=,tag:OrcQUi6UlQXzH1210lLmYA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBVNk0wZW5pWEZUVTdJbjNW
            ZUpqTDd4Sk1OVEIzbFJLRmZTckUvVmNqTWhNCi9NUzBKaDJ1Nmp5cjBtbkpVYlR0
            UXdCMG8xVUNidWcrWGUyVm0xMVRJK2MKLS0tIDRDQUE2UjRnSWxEVy9Pdk5NVit4
            dTU1cGJkekZJVFh5czk5b0tPOE52SDgKKDjpYl8WctXgpmrxXXDfEds5ahLGq1eg
            MSATAn0rwsuQ7YA7i+geJEdZy+vlNDGfnHrczWJCmf6Wyfz3l/jvbQ==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1t7g9mar2mg6x4ze24epcm5cy7dvutkxh7x4laq945mgad5vn6p9q9hljen
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-25T07:08:23Z"
    mac: ENC[AES256_GCM,data:uTJkQjM5NaVgr5i9+Vj3IlauuLH6uNCRvmAJPlgKSWteRsCGzncB0JcfEDkWpUGVBC5m8eSWTDGffPf3LBN5LlUXIvSfl8SmhWUSGwYLFe8zDFaLNEwmEiNA3jzfbHrWHEwL2zwJv11QWAQMk3GG5LHyNYlv8ep39mE17hC61/w=,iv:D5jGHO4j1J+MOZFwamDpwXe3o8+vpG/iEoEQX8QJCEo=,tag:AqVNeR0fbk/W8vAjbz2aGw==,type:str]
    version: 3.13.1
