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
            "[masters]\na\n[workers]\nw[b:c]\nn[01:05:2]\n",
            "a controller, wb worker, wc worker, n01 worker, n03 worker, n05 worker",
            "",
        ),
        (
            r#"{"_meta": {"hostvars": {"a": {"ansible_host": "e", "ip": "10.1.0.1"}}}, "all": {"children": ["cp", "workers"]},
                "cp": {"hosts": ["a"]}, "workers": {"children": ["gpu"]}, "gpu": {"hosts": ["b"]}}"#,
            "e controller 10.1.0.1, b worker",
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

#[test]
fn a_variable_that_is_given_twice_is_the_one_that_ansible_takes() {
    for variables in [
        "[aa]\na\n[zz]\na\n[aa:vars]\nansible_user=other\n[zz:vars]\nansible_user=ops\n",
        "[aa]\na\n[zz:children]\naa\n[aa:vars]\nansible_user=ops\n[zz:vars]\nansible_user=other\n",
        "[aa]\na ansible_user=other\n[all:vars]\nansible_ssh_user=ops\n",
    ] {
        let inventory = format!("[masters]\na\n{variables}");
        let (_, out, _) = Desk::new().feed(&["init", "--from-ansible", "-"], &inventory);
        assert!(out.contains("user: ops\n"), "{inventory}{out}");
    }
}

#[test]
fn line_ends_make_no_difference_and_a_code_fence_is_named() {
    let init = |text: &str| Desk::new().feed(&["init", "--from-ansible", "-"], text);
    let inventory = "[masters]\na\n[workers]\nb\n";
    for end in ["\r\n", "\r"] {
        assert_eq!(init(&inventory.replace('\n', end)), init(inventory));
    }
    assert!(
        init(&format!("```ini\n{inventory}```\n"))
            .2
            .contains("code fence")
    );
}
