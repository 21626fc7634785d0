//! Each way that k0s gets onto a host, on hosts that share a NAT address as Vagrant's do.

use serde_json::json;

use crate::harness::{Lab, NEW, Ran, address, muster_path};
use crate::release_page::architecture;
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_download_with_the_wrong_checksum_installs_nothing,
        a_checksum_list_that_is_withheld_or_lacks_the_release_installs_nothing,
        a_download_with_a_false_signature_installs_nothing,
        k0s_arrives_in_every_way_and_nodes_get_their_own_addresses,
        nothing_is_fetched_twice_and_a_floating_address_moves_no_node,
        wget_uses_a_proxy_in_upper_case_and_tries_again,
    )
}

/// The first host serves k0s, and the file says where each host gets it.
fn set_up() -> Lab {
    let lab = Lab::cluster("binaries", 1, 3);
    let mut ssh_config = String::new();
    for (host, name) in (1..).zip(["controller-1", "worker-1", "worker-2", "worker-3"]) {
        // The NAT interface comes first and has the default route.
        lab.on(host, "ip link set eth0 down; ip link set eth0 name eth1; ip link set eth1 up; ip link add eth0 index 50 type bridge");
        lab.on(host, "ip address add 10.0.2.15/24 dev eth0; ip link set eth0 up; ip route add default via 10.0.2.2");
        let forward = format!("tcp dport {} dnat to {}:22", 2200 + host, address(host));
        let chains = "add table ip nat; add chain ip nat out { type nat hook output priority 0; }; add chain ip nat post { type nat hook postrouting priority 0; }";
        lab.run(&[
            "nft",
            &format!("{chains}; add rule ip nat out {forward}; add rule ip nat post ip saddr 127.0.0.1 masquerade"),
        ])
        .ok();
        ssh_config += &format!(
            "Host {name}\n  HostName 127.0.0.1\n  User ops\n  Port {}\n  UserKnownHostsFile /dev/null\n  StrictHostKeyChecking no\n  \
             PasswordAuthentication no\n  IdentityFile {}\n  IdentitiesOnly yes\n  LogLevel FATAL\n\n",
            2200 + host,
            lab.path("key")
        );
    }
    lab.run(&[
        "sh",
        "-c",
        "echo 1 >/proc/sys/net/ipv4/conf/br0/route_localnet",
    ])
    .ok();
    std::fs::write(lab.path("ssh-config"), ssh_config).unwrap();
    let made: serde_json::Value = serde_saphyr::from_str(
        &lab.muster(&["init", "--from-ssh-config", "ssh-config"])
            .ok()
            .out,
    )
    .unwrap();

    let asset = format!("k0s-{NEW}-{}", architecture());
    lab.run(&[
        "install",
        "-D",
        &lab.k0s(NEW),
        &format!("h1/root/srv/www/{asset}"),
    ])
    .ok();
    lab.run(&["install", "-D", &lab.k0s(NEW), "h4/root/usr/sbin/k0s"])
        .ok();
    lab.on(1, &format!("cd /srv/www; echo {NEW} >stable.txt; echo one >notes; sha256sum -b k0s-* >sha256sums.txt"));
    lab.on(
        1,
        "systemd-run -q -u www busybox httpd -f -p 8080 -h /srv/www",
    );
    let url = "http://10.77.0.11:8080/k0s-%v-%p%x";
    lab.edit(|spec| {
        spec["k0s"]["version"] = json!(null);
        for (host, source) in [
            json!({"k0sDownloadURL": url}),
            json!({"k0sDownloadURL": url, "uploadBinary": true}),
            json!({"k0sBinaryPath": lab.k0s(NEW), "k0sInstallPath": "/opt/own/k0s"}),
            json!({"useExistingK0s": true}),
        ]
        .into_iter()
        .enumerate()
        {
            let entry = spec["hosts"][host].as_object_mut().unwrap();
            entry.remove("k0sBinaryPath");
            entry.extend(
                made["spec"]["hosts"][host]
                    .as_object()
                    .unwrap()
                    .clone()
                    .into_iter()
                    .chain(source.as_object().unwrap().clone()),
            );
        }
    });
    lab.add_file(
        [3],
        json!({"src": "http://10.77.0.11:8080/notes", "dstDir": "/etc/example"}),
    );
    lab
}

fn command(lab: &Lab) -> std::process::Command {
    let mut command = lab.lab(&["run", &muster_path(), "apply"]);
    command
        .env("MUSTER_CHANNEL_URL", "http://10.77.0.11:8080")
        .env("NO_PROXY", "*")
        .env("no_proxy", "*");
    command
}

fn apply(lab: &Lab) -> Ran {
    Ran::of(command(lab).spawn().unwrap())
}

fn a_download_with_the_wrong_checksum_installs_nothing(lab: &Lab) {
    lab.on(
        1,
        "cd /srv/www; echo \"$(sha256sum <notes | cut -c1-64) *$(echo k0s-*)\" >sha256sums.txt",
    );
    apply(lab).fails(&[
        "127.0.0.1:2201",
        "and should have",
        "127.0.0.1:2202",
        "the published one is",
    ]);
    assert!((1..=3).all(|host| lab.on(host, "ls -A /usr/local/bin").is_empty()));
    lab.on(1, "cd /srv/www; sha256sum -b k0s-* >sha256sums.txt");
}

fn a_checksum_list_that_is_withheld_or_lacks_the_release_installs_nothing(lab: &Lab) {
    let serve = "systemctl stop www; systemd-run -q -u www busybox httpd -f -p 8080 -h /srv/www";
    lab.on(
        1,
        &format!("echo /sha256sums.txt:user:password >/srv/locked; {serve} -c /srv/locked"),
    );
    apply(lab).fails(&["127.0.0.1:2201", "127.0.0.1:2202", "401"]);
    lab.on(
        1,
        &format!("echo '<html>Log in</html>' >/srv/www/sha256sums.txt; {serve}"),
    );
    apply(lab).fails(&["127.0.0.1:2201", "127.0.0.1:2202", "lists no checksum"]);
    assert!((1..=3).all(|host| lab.on(host, "ls -A /usr/local/bin").is_empty()));
    lab.on(1, "cd /srv/www; sha256sum -b k0s-* >sha256sums.txt");
}

/// It leaves a true signature, which the next scenario's downloads have to pass.
fn a_download_with_a_false_signature_installs_nothing(lab: &Lab) {
    let asset = format!("k0s-{NEW}-{}", architecture());
    let sign = |file: &str| {
        format!(
            "cd /srv/www; openssl dgst -sha256 -sign ../key {file} | base64 -w0 >{asset}.sig; sha256sum -b k0s-* >sha256sums.txt"
        )
    };
    lab.on(1, "cd /srv; openssl ecparam -genkey -name prime256v1 -out key; openssl pkey -in key -pubout -out www/cosign.pub");
    lab.on(1, &sign("notes"));
    let refusal = [
        "127.0.0.1:2201",
        "127.0.0.1:2202",
        "its signature is not one by the key",
    ];
    apply(lab).fails(&refusal);

    lab.on(1, &sign(&asset));
    let other_key = lab.on(
        1,
        "openssl ecparam -genkey -name prime256v1 | openssl pkey -pubout",
    );
    std::fs::write(lab.path("pinned.pub"), other_key).unwrap();
    let pinned = || {
        Ran::of(
            command(lab)
                .env("MUSTER_K0S_KEY", lab.path("pinned.pub"))
                .spawn()
                .unwrap(),
        )
    };
    pinned().fails(&refusal);
    lab.on(1, "cd /srv/www; mv k0s-*.sig ..");
    pinned().fails(&["127.0.0.1:2201", "127.0.0.1:2202", "is missing"]);
    lab.on(1, "cd /srv/www; mv ../k0s-*.sig .");
    assert!((1..=3).all(|host| lab.on(host, "ls -A /usr/local/bin").is_empty()));
}

fn k0s_arrives_in_every_way_and_nodes_get_their_own_addresses(lab: &Lab) {
    apply(lab).ok();
    lab.fetch_kubeconfig();
    assert_eq!(
        lab.kubectl("get nodes -o jsonpath={.items[*].status.addresses[0].address}"),
        "10.77.0.12 10.77.0.13 10.77.0.14"
    );
    assert_eq!(lab.proc(3, "cmdline")[0], "/opt/own/k0s");
    assert_eq!(lab.proc(4, "cmdline")[0], "/usr/sbin/k0s");
    assert_eq!(lab.on(3, "cat /etc/example/notes"), "one");
}

fn nothing_is_fetched_twice_and_a_floating_address_moves_no_node(lab: &Lab) {
    apply(lab).ok();
    lab.on(1, "systemctl stop www");
    lab.on(2, "ip address add 10.77.0.2/32 dev eth1");
    assert_eq!(lab.apply_restarts(), [0; 4]);
}

fn wget_uses_a_proxy_in_upper_case_and_tries_again(lab: &Lab) {
    // A proxy that is busy the first time.
    lab.on(
        1,
        r#"cat >/srv/proxy <<'SCRIPT'
#!/bin/sh
while read -r line && [ ${#line} -gt 1 ]; do :; done
if mkdir /srv/asked 2>/dev/null; then status='503 Busy'; else status='200 OK'; fi
printf 'HTTP/1.0 %s\r\nContent-Length: 7\r\n\r\nproxied' "$status"
SCRIPT
        chmod +x /srv/proxy; systemd-run -q busybox nc -ll -p 3128 -e /srv/proxy"#,
    );
    lab.on(
        4,
        "mv /usr/bin/curl /usr/bin/curl.away; ln -s busybox /usr/bin/wget",
    );
    lab.edit_hosts([4], |host| {
        host["downloadEnvironment"] = json!({"HTTP_PROXY": "http://10.77.0.11:3128"})
    });
    lab.add_file(
        [4],
        json!({"src": "http://files.invalid/far", "dstDir": "/etc/example"}),
    );
    apply(lab).ok();
    assert_eq!(lab.on(4, "cat /etc/example/far"), "proxied");
}
