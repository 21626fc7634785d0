//! Which hosts of an Ansible inventory `init` takes, and as what.

use serde_json::Value;

use super::Desk;

const GUESSED: &str = "no group is named for controllers, so the roles were guessed; check them";

#[test]
fn init_takes_from_an_inventory_only_the_cluster() {
    let hosts = |inventory: &str| {
        let (code, out, said) = Desk::new().feed(&["init", "--from-ansible", "-"], inventory);
        assert_eq!(code, 0, "{said}");
        let file: Value = serde_saphyr::from_str(&out).unwrap();
        let each = file["spec"]["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|host| {
                let parts = [
                    &host["ssh"]["address"],
                    &host["role"],
                    &host["privateAddress"],
                    &host["ssh"]["bastion"]["address"],
                ];
                Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join(" ")
            });
        (
            Vec::from_iter(each).join(", "),
            said.rsplit(": ").next().unwrap().trim().to_owned(),
        )
    };
    for (inventory, expected, left_out) in [
        (
            "[server]\na ip=10.1.0.1\nb\n[agent]\nc\n[bastion]\nd ansible_host=e\n[nas]\nf\n",
            "a controller 10.1.0.1 e, b controller e, c worker e",
            "f",
        ),
        (
            "[k3s_server]\na\n[k3s_agent]\nb\n[web_servers]\nc ansible_user={{x}}\n",
            "a controller, b worker",
            "c",
        ),
        (
            "bastion\n[kube_control_plane]\na\n[kube_node]\na\nb\n[etcd]\na\nc\n",
            "a controller+worker bastion, b worker bastion",
            "c",
        ),
        (
            "[kube_control_plane]\na\n[kube_node]\nb\n[servers]\nb\nc\n",
            "a controller, b worker",
            "c",
        ),
        (
            "[k8s_masters]\na\n[gpu_workers]\nb\n[domain_controllers]\nc\n[zabbix_agents]\na\n[db]\npg-master\n",
            "a controller, b worker",
            "c, pg-master",
        ),
        ("[masters]\na\n[nodes]\nb\n", "a controller, b worker", ""),
        ("[masters]\na\n[pis]\nb\n", "a controller, b worker", ""),
        ("[servers]\na\nb\n", "a controller, b worker", GUESSED),
        (
            "[initial_controller]\na\n[additional_controllers]\nb\n[workers]\nc\n",
            "a controller, b controller, c worker",
            "",
        ),
        (
            "[cp]\na\n[workers]\nb\t# spare\n",
            "a controller, b worker",
            "",
        ),
        (
            "[control]\nlocalhost ansible_connection=local\n[masters]\na\n[workers]\nb\n",
            "a controller, b worker",
            "localhost",
        ),
        (
            "[masters]\na\n[workers]\nr[1:2]n[1:2]\n",
            "a controller, r1n1 worker, r1n2 worker, r2n1 worker, r2n2 worker",
            "",
        ),
        (
            "[masters]\na\n[workers]\nb\n[k8s]\nmasters\n[all:vars]\nmotd=it's ours\n",
            "a controller, b worker",
            "masters",
        ),
        (
            "all:\n  children:\n    k8s_cluster: {hosts: {a: , b: }}\n    nas: {hosts: {c: }}\n",
            "a controller, b worker",
            GUESSED,
        ),
    ] {
        assert_eq!(
            hosts(inventory),
            (expected.to_owned(), left_out.to_owned()),
            "{inventory}"
        );
    }
}
