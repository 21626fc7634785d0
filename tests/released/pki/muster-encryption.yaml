{
  "apiVersion": "apiserver.config.k8s.io/v1",
  "kind": "EncryptionConfiguration",
  "resources": [
    {
      "providers": [
        {
          "secretbox": {
            "keys": [
              {
                "name": "key2",
                "secret": "blanked"
              }
            ]
          }
        },
        {
          "secretbox": {
            "keys": [
              {
                "name": "key1",
                "secret": "blanked"
              }
            ]
          }
        }
      ],
      "resources": [
        "secrets"
      ]
    }
  ]
}
