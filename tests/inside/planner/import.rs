//! The file that describes a running cluster.

use serde_json::json;

use super::{Given, facts, id};
use crate::edit::inventory::InventoryHost;
use crate::import::{self, Imported};

fn imported(given: &Given) -> Imported {
    let listed = Vec::from_iter(given.cluster().hosts.iter().map(|host| InventoryHost {
        address: host.address().to_owned(),
        ..InventoryHost::default()
    }));
    import::file(&listed, &given.parsed(), &[])
}

#[test]
fn the_kubelets_name_and_address_become_keys_unless_a_cloud_provider_would_drop_them() {
    let mut spec = facts::spec(&["controller", "worker", "worker"]);
    let flag = "--kubelet-extra-args=--hostname-override=db --max-pods=9 --node-ip=10.0.0.2";
    spec["hosts"][1]["installFlags"] = json!([flag]);
    let flags = json!([
        "--enable-cloud-provider=true",
        "--kubelet-extra-args=--node-ip=10.0.0.3"
    ]);
    spec["hosts"][2]["installFlags"] = flags.clone();
    let hosts = imported(&Given::built(spec, |cluster| cluster)).hosts;
    assert_eq!(hosts[1].private_address.as_deref(), Some("10.0.0.2"));
    assert_eq!(
        json!(hosts[1].settings),
        json!({"hostname": "db", "installFlags": ["--kubelet-extra-args=--max-pods=9"]})
    );
    assert_eq!(hosts[2].settings["installFlags"], flags);
}

#[test]
fn a_machine_with_two_addresses_is_listed_once() {
    let mut given = Given::healthy();
    let twice = given.observed.hosts[&id(3)].clone();
    given.observed.hosts.insert(id(4), twice);
    given.node(4).status.addresses[0].address = "10.0.0.4".into();
    assert_eq!(imported(&given).hosts.len(), 4);
}

#[test]
fn a_secret_that_follows_its_flag_becomes_a_variable() {
    let mut spec = facts::spec(&["controller"]);
    spec["k0s"]["version"] = "v1.35.4+k0s.0".into();
    let arguments = json!(["--db-password", "hunter2", "--key-file", "/etc/key"]);
    spec["k0s"]["config"]["spec"]["api"]["rawArgs"] = arguments;
    let imported = imported(&Given::built(spec, |cluster| cluster));
    assert!(!imported.k0s.to_string().contains("hunter2"));
    assert_eq!(imported.variables.exports(), "export DB_PASSWORD=hunter2\n");
}

#[test]
fn the_schedule_of_backups_is_imported() {
    let recipient = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p";
    let mut spec = facts::spec(&["controller"]);
    let backups = json!({"every": "6h", "keep": 3, "copy": "send 'a b'"});
    spec["options"] = json!({"backups": backups, "encryptBackupsTo": [recipient]});
    let imported = imported(&Given::built(spec, |cluster| cluster));
    let backups = &imported.options["backups"];
    assert_eq!(json!([backups["every"], backups["keep"]]), json!(["6h", 3]));
    assert_eq!(imported.options["encryptBackupsTo"], json!([recipient]));
    assert_eq!(imported.variables.0["BACKUP_COPY"], "send 'a b'");
}
