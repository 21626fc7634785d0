//! People's SSH set-ups, each against a real sshd. `plan` on bare hosts logs in and becomes root,
//! which is all that these need.

use serde_json::{Value, json};

use crate::harness::{Lab, Ran, muster_path};
use crate::runner::Suite;

struct Client<'a>(&'a Lab);

impl Client<'_> {
    fn sh(&self, script: &str) -> String {
        self.0.run(&["sh", "-ec", script]).ok().out
    }

    fn sshd(&self, host: usize, settings: &str) {
        self.0.on(
            host,
            &format!(
                "printf '{settings}\\n' >/etc/ssh/sshd_config.d/lab.conf; systemctl reset-failed; systemctl restart ssh"
            ),
        );
    }

    fn ssh_config(&self, text: &str) {
        std::fs::write(self.0.path("home/.ssh/config"), text).unwrap();
    }

    /// Plans for hosts with these connections, after `prelude` has run in the same shell.
    fn plan_all(&self, prelude: &str, connections: Vec<Value>) -> Ran {
        let host = |(i, mut host): (usize, Value)| {
            host["role"] = if i == 0 { "controller" } else { "worker" }.into();
            host
        };
        self.0
            .edit(|spec| spec["hosts"] = connections.into_iter().enumerate().map(host).collect());
        let command = if self.0.listed().count() > 2 {
            "status"
        } else {
            "plan"
        };
        self.0.run(&[
            "sh",
            "-ec",
            &format!("{prelude}\nsetsid -w {} {command}", muster_path()),
        ])
    }

    fn plan(&self, prelude: &str, ssh: Value) -> Ran {
        self.plan_all(prelude, vec![json!({"ssh": ssh})])
    }
}

const AGENT: &str = "eval $(ssh-agent) >/dev/null; trap 'kill $SSH_AGENT_PID' EXIT";

fn h1(more: Value) -> Value {
    let mut ssh = json!({"address": "10.77.0.11", "keyPath": "key"});
    ssh.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    ssh
}

pub fn suite() -> Suite {
    crate::suite!(
            set_up: key_files_agents_and_passphrases_log_in,
            user_certificates_log_in,
            ssh_config_and_bastions_are_followed,
            sixty_hosts_are_reached_behind_one_bastion,
            the_ssh_program_and_localhost_work,
            any_login_shell_and_way_to_root_works,
            host_keys_are_checked_as_openssh_does,
            entries_without_a_port_and_lists_of_revoked_keys_count,
            a_hop_that_asks_a_question_fails_at_once,
            a_server_with_only_nist_curves_is_reached,
            a_fido_key_is_passed_over,
            banners_and_a_proxy_commands_errors_are_shown,
            sudo_may_speak_any_language,
    a_sudo_that_reads_ahead_of_the_password_gets_the_script,
    the_named_known_hosts_file_binds_both_clients,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("ssh", 1, 2);
    let client = Client(&lab);
    client.sh("ssh-keygen -q -t rsa -N '' -f rsa; ssh-keygen -q -t ecdsa -N open-sesame -f locked; for i in 1 2 3 4 5 6 7 8; do ssh-keygen -q -t ed25519 -N '' -f other$i; done");
    client
        .sh("for h in h1 h2; do cat rsa.pub locked.pub >>$h/root/root/.ssh/authorized_keys; done");
    client.sh("ssh-keygen -q -t ed25519 -N '' -f ca");
    lab
}

/// A client with no ssh_config, of servers with their default settings.
fn fresh(lab: &Lab) -> Client<'_> {
    let client = Client(lab);
    client.ssh_config("");
    client.sh("rm -f home/.ssh/known_hosts");
    for host in 1..=3 {
        client.sshd(host, "");
    }
    client
}

fn key_files_agents_and_passphrases_log_in(lab: &Lab) {
    let client = fresh(lab);
    client.plan("", h1(json!({"keyPath": "rsa"}))).ok();
    client
        .plan("", h1(json!({"keyPath": "other1"})))
        .fails(&["10.77.0.11: cannot log in as root", "refused 1 key"]);
    client
        .plan(
            &format!("{AGENT}; ssh-add -q key"),
            h1(json!({"keyPath": null})),
        )
        .ok();
    client.plan(AGENT, h1(json!({}))).ok();
    // The server allows six attempts, and the right key is the agent's ninth.
    client.sh("cp key.pub public-only.pub");
    client
        .plan(
            &format!("{AGENT}; ssh-add -q other? key"),
            h1(json!({"keyPath": "public-only.pub"})),
        )
        .ok();
    client
        .plan(
            &format!("{AGENT}; ssh-add -q key"),
            h1(json!({"keyPath": "other1", "options": {"IdentitiesOnly": true}})),
        )
        .fails(&["refused 1 key"]);

    client
        .plan("", h1(json!({"keyPath": "locked"})))
        .fails(&["is encrypted", "ssh-agent"]);
    let both = ["10.77.0.11", "10.77.0.12"]
        .map(|address| json!({"ssh": {"address": address, "keyPath": "locked"}}));
    client.plan_all("", both.to_vec()).fails(&["is encrypted"]);
    let typed = client.sh(&format!(
        "(sleep 2; echo open-sesame; sleep 3) | script -qec '{} plan' /dev/null",
        muster_path()
    ));
    assert!(
        typed.matches("Passphrase for").count() == 1
            && typed.contains("2 to install")
            && !typed.contains("sesame"),
        "{typed}"
    );
}

fn user_certificates_log_in(lab: &Lab) {
    let client = fresh(lab);
    client.sh("ssh-keygen -q -t ed25519 -N '' -f signed; ssh-keygen -q -s ca -I me -n root signed.pub; cp ca.pub h1/root/etc/ssh/");
    client.sshd(1, "TrustedUserCAKeys /etc/ssh/ca.pub");
    client.plan("", h1(json!({"keyPath": "signed"}))).ok();
    client
        .plan(
            &format!("{AGENT}; ssh-add -q signed"),
            h1(json!({"keyPath": null})),
        )
        .ok();
}

fn ssh_config_and_bastions_are_followed(lab: &Lab) {
    let client = fresh(lab);
    let key = client.0.path("key");
    client.sh(&format!(
        "printf 'Host included\\n HostName 10.77.0.11\\n User ops\\n IdentityFile {key}\\n' >home/.ssh/extra"
    ));
    client.ssh_config(&format!(
        "Include extra\nMatch originalhost matched\n HostName 10.77.0.11\n IdentityFile {key}\nMatch originalhost never\n Port 1\n\
         Host jumped\n HostName 10.77.0.13\n ProxyJump included,ops@10.77.0.12:22\nHost piped\n HostName 10.77.0.13\n ProxyCommand ssh -W %h:%p included\n\
         Host jumped piped 10.77.0.12\n IdentityFile {key}\n"
    ));
    client.sshd(1, "AllowUsers ops");
    client.plan("", json!({"address": "included"})).ok();
    client.sshd(1, "");
    client.plan("", json!({"address": "matched"})).ok();

    client.sshd(3, "AllowUsers *@10.77.0.12");
    client
        .plan("", json!({"address": "10.77.0.13", "keyPath": "key"}))
        .fails(&["cannot log in"]);
    client.plan("", json!({"address": "jumped"})).ok();
    let nested = json!({"address": "10.77.0.12", "user": "ops", "keyPath": "key", "bastion": h1(json!({"keyPath": "rsa"}))});
    client
        .plan(
            "",
            json!({"address": "10.77.0.13", "keyPath": "key", "bastion": nested}),
        )
        .ok();
    client.sshd(3, "AllowUsers *@10.77.0.11");
    client.plan("", json!({"address": "piped"})).ok();

    client.sh("ip address add fd77::1/64 dev br0 nodad");
    client.0.on(1, "ip address add fd77::11/64 dev eth0 nodad");
    client.plan("", h1(json!({"address": "fd77::11"}))).ok();
}

fn sixty_hosts_are_reached_behind_one_bastion(lab: &Lab) {
    let client = fresh(lab);
    client.sshd(2, "MaxStartups 200\\nPerSourcePenalties no");
    client.0.on(
        2,
        "for i in $(seq 60); do ip address add 10.77.1.$i/16 dev eth0; done",
    );
    client.ssh_config(&format!(
        "Host 10.77.1.*\n ProxyCommand ssh -W %h:%p 10.77.0.11\nHost *\n IdentityFile {}\n",
        client.0.path("key")
    ));
    for bastion in [h1(json!({})), Value::Null] {
        let hosts = (1..=60)
            .map(|i| json!({"ssh": {"address": format!("10.77.1.{i}"), "bastion": bastion}}));
        let status = client.plan_all("", hosts.collect()).ok().out;
        assert_eq!(
            status
                .lines()
                .filter(|row| row.contains(" 10.77.1.") && row.contains("absent"))
                .count(),
            60,
            "{status}"
        );
    }
}

fn the_ssh_program_and_localhost_work(lab: &Lab) {
    let client = fresh(lab);
    for multiplex in [true, false] {
        client
            .plan_all("", vec![json!({"openSSH": h1(json!({"user": "ops", "disableMultiplexing": !multiplex}))})])
            .ok();
    }
    client
        .plan_all(
            "",
            vec![json!({"openSSH": h1(json!({"keyPath": "other1"}))})],
        )
        .fails(&["Permission denied"]);
    // muster itself runs on the host for this one.
    client
        .0
        .edit(|spec| spec["hosts"] = json!([{"role": "single", "localhost": {"enabled": true}}]));
    client.sh(&format!("cp {} k0sctl.yaml h3/root/opt/", muster_path()));
    assert!(
        client
            .0
            .on(3, "cd /opt; su ops -c './muster plan'")
            .contains("1 to install")
    );
}

fn any_login_shell_and_way_to_root_works(lab: &Lab) {
    let client = fresh(lab);
    let as_ops = || h1(json!({"user": "ops"}));
    client.sshd(1, "Banner /etc/issue");
    lab.on(1, "cd /home/ops; mkdir -p .config/fish; echo 'printf noise' | tee .bashrc .tcshrc >.config/fish/config.fish; chown -R ops .");
    for shell in ["/usr/bin/fish", "/usr/bin/tcsh", "/bin/bash"] {
        lab.on(1, &format!("usermod -s {shell} ops"));
        client.plan("", as_ops()).ok();
    }
    lab.on(1, "rm /etc/sudoers.d/ops");
    client
        .plan("", as_ops())
        .fails(&["10.77.0.11: cannot become root"]);
    lab.on(1, "echo 'permit nopass ops' >/etc/doas.conf");
    client.plan("", as_ops()).ok();

    (1..=2).for_each(|host| {
        drop(lab.on(
            host,
            "rm -f /etc/doas.conf; echo ops:right-one | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops",
        ))
    });
    client
        .plan("export MUSTER_SUDO_PASSWORD=wrong-one", as_ops())
        .fails(&["incorrect password"]);
    client.sh("printf '#!/bin/sh\\necho asked >>asked; echo right-one\\n' >ask; chmod +x ask");
    let both = ["10.77.0.11", "10.77.0.12"]
        .map(|address| json!({"ssh": {"address": address, "user": "ops", "keyPath": "key"}}));
    client
        .plan_all("export SSH_ASKPASS=./ask", both.to_vec())
        .ok();
    assert_eq!(client.sh("cat asked"), "asked\n");
}

fn host_keys_are_checked_as_openssh_does(lab: &Lab) {
    let client = fresh(lab);
    let known = |lines: &str| {
        drop(client.sh(&format!("key=$(cat hostkey1.pub); other=$(cat other1.pub); ca=$(cat ca.pub); printf \"{lines}\\n\" >home/.ssh/known_hosts")))
    };
    let logins = || {
        client.0.on(1, "journalctl -q -t sshd -t sshd-session | grep -c 'publickey\\|authenticating user' || true")
    };
    let strict = || h1(json!({"options": {"StrictHostKeyChecking": "yes"}}));

    known("# nothing");
    client
        .plan("", strict())
        .fails(&["unknown", "StrictHostKeyChecking"]);
    let fingerprint = client.sh("ssh-keygen -lf hostkey1.pub | cut -d' ' -f2");
    assert!(
        client
            .plan("", h1(json!({})))
            .ok()
            .err
            .contains(fingerprint.trim())
    );
    client
        .sh("ssh -i key -o StrictHostKeyChecking=yes 10.77.0.11 true; ssh-keygen -qH 2>/dev/null");
    client.plan("", strict()).ok();
    known("10.77.0.*,!10.77.0.12\\t$key\\n10.77.0.11 $other");
    client.plan("", strict()).ok();

    let before = logins();
    known("# a comment\\n10.77.0.11 $other");
    client
        .plan("", h1(json!({})))
        .fails(&["does not match", "known_hosts:2"]);
    known("10.77.0.11 $key\\n@revoked * $key");
    client
        .plan("", h1(json!({"options": {"StrictHostKeyChecking": false}})))
        .fails(&["revoked"]);
    known("10.77.0.11 $key");
    client
        .plan("", h1(json!({"hostKey": client.sh("cat other1.pub")})))
        .fails(&["`ssh.hostKey`"]);
    assert_eq!(logins(), before);
    known("10.77.0.11 $other");
    client
        .plan("", h1(json!({"hostKey": client.sh("cat hostkey1.pub")})))
        .ok();
    client.plan("export SSH_KNOWN_HOSTS=", h1(json!({}))).ok();

    // The host has several keys, and is known by the one that a client likes least.
    client.0.on(1, "ssh-keygen -A; systemctl restart ssh");
    known("10.77.0.11 $(cat h1/root/etc/ssh/ssh_host_rsa_key.pub)");
    client.plan("", strict()).ok();
    for (principal, accepted) in [("10.77.0.11", true), ("elsewhere", false)] {
        client.sh(&format!(
            "ssh-keygen -q -s ca -h -I h1 -n {principal} hostkey1.pub; cp hostkey1-cert.pub h1/root/etc/ssh/"
        ));
        client.sshd(1, "HostCertificate /etc/ssh/hostkey1-cert.pub");
        known("@cert-authority 10.77.* $ca");
        assert_eq!(client.plan("", h1(json!({}))).code == 0, accepted);
    }
}

fn entries_without_a_port_and_lists_of_revoked_keys_count(lab: &Lab) {
    let client = fresh(lab);
    let known = |line: &str| drop(client.sh(&format!("echo \"{line}\" >home/.ssh/known_hosts")));
    let agrees_with_ssh = |options: Value, is_accepted: bool| {
        let each = options.as_object().unwrap().iter();
        let flags: String = each
            .map(|(key, value)| format!(" -o{key}={value}"))
            .collect();
        let ssh = format!(
            "ssh -i key -p 2222 -oBatchMode=yes -oUpdateHostKeys=no{flags} 10.77.0.11 true"
        );
        let ran = client.plan("", h1(json!({"port": 2222, "options": options})));
        assert_eq!(
            [ran.code == 0, lab.run(&["sh", "-c", &ssh]).code == 0],
            [is_accepted; 2],
            "{}",
            ran.err
        );
    };
    let strict = || json!({"StrictHostKeyChecking": "yes"});
    client.sshd(1, "Port 2222");
    known("10.77.0.11 $(cat hostkey1.pub)\n[10.77.0.11]:2222 $(cat other1.pub)");
    agrees_with_ssh(strict(), false);
    client.sh("ssh-keygen -q -s ca -h -I h1 -n 10.77.0.11 hostkey1.pub; cp hostkey1-cert.pub h1/root/etc/ssh/");
    client.sshd(1, "Port 2222\\nHostCertificate /etc/ssh/hostkey1-cert.pub");
    for (line, is_accepted) in [
        ("10.77.0.11 $(cat other1.pub)", false),
        ("@cert-authority 10.77.* $(cat ca.pub)", true),
        ("10.77.0.11 $(cat hostkey1.pub)", true),
    ] {
        known(line);
        agrees_with_ssh(strict(), is_accepted);
    }
    client.sh("ssh-keygen -qkf own.krl hostkey1.pub; ssh-keygen -qkf other.krl other1.pub");
    for (list, is_accepted) in [
        ("hostkey1.pub", false),
        ("own.krl", false),
        ("missing", false),
        ("other1.pub", true),
        ("other.krl", true),
    ] {
        agrees_with_ssh(json!({"RevokedHostKeys": lab.path(list)}), is_accepted);
    }
    // Another port may lead to another machine.
    known("10.77.0.11 $(cat other1.pub)");
    agrees_with_ssh(json!({"StrictHostKeyChecking": "accept-new"}), true);
}

fn a_hop_that_asks_a_question_fails_at_once(lab: &Lab) {
    let client = fresh(lab);
    client.ssh_config(&format!(
        "Host 10.77.0.11\n ProxyJump 10.77.0.12\nHost *\n IdentityFile {}\n",
        lab.path("key")
    ));
    lab.edit(|spec| {
        spec["hosts"] = json!([{"role": "single", "openSSH": {"address": "10.77.0.11"}}])
    });
    // Only on a terminal would the hop ask whether its key is to be trusted.
    let on_terminal = || {
        lab.run(&[
            "sh",
            "-c",
            &format!(
                "sleep 3 | timeout 12 script -qec '{} plan' /dev/null",
                muster_path()
            ),
        ])
    };
    let asked = on_terminal();
    assert!(
        asked.code == 1 && asked.out.contains("verification"),
        "{}: {}",
        asked.code,
        asked.out
    );
    client.sh("ssh -oStrictHostKeyChecking=accept-new 10.77.0.12 true");
    on_terminal().ok();
}

fn a_server_with_only_nist_curves_is_reached(lab: &Lab) {
    let client = fresh(lab);
    for curve in ["256", "384", "521"] {
        client.sshd(
            1,
            &format!("KexAlgorithms ecdh-sha2-nistp{curve}\\nCiphers aes256-ctr"),
        );
        client.plan("", h1(json!({}))).ok();
    }
}

/// The two files of a key that lives on a device, as `ssh-keygen -t ed25519-sk` writes them.
fn write_fido_key(lab: &Lab) {
    use russh::keys::ssh_key::{LineEnding, PrivateKey, private, public};
    let public = public::SkEd25519::new(public::Ed25519PublicKey([9; 32]), "ssh:");
    let pair =
        private::KeypairData::SkEd25519(private::SkEd25519::new(public, 1, [7; 64]).unwrap());
    let key = PrivateKey::new(pair, "").unwrap();
    std::fs::write(lab.path("fido"), key.to_openssh(LineEnding::LF).unwrap()).unwrap();
    std::fs::write(
        lab.path("fido.pub"),
        key.public_key().to_openssh().unwrap() + "\n",
    )
    .unwrap();
}

fn a_fido_key_is_passed_over(lab: &Lab) {
    let client = fresh(lab);
    write_fido_key(lab);
    client.sh("chmod 600 fido; cat fido.pub >>h1/root/root/.ssh/authorized_keys");
    client.ssh_config(&format!(
        "IdentityFile {}\nIdentityFile {}\n",
        lab.path("fido"),
        lab.path("key")
    ));
    client.plan("", json!({"address": "10.77.0.11"})).ok();
    client.ssh_config("");
    client
        .plan("", h1(json!({"keyPath": "fido"})))
        .fails(&["FIDO key", "ssh-agent"]);
}

fn banners_and_a_proxy_commands_errors_are_shown(lab: &Lab) {
    let client = fresh(lab);
    lab.on(
        1,
        "printf 'Logins are closed\\n\\033[2Juntil noon\\n' >/etc/notice",
    );
    client.sshd(1, "Banner /etc/notice");
    assert!(!client.plan("", h1(json!({}))).ok().err.contains("closed"));
    for way in ["ssh", "openSSH"] {
        let refused = client.plan_all("", vec![json!({way: h1(json!({"keyPath": "other1"}))})]);
        assert!(
            !refused
                .fails(&["Logins are closed", "until noon"])
                .err
                .contains('\x1b')
        );
        let proxy = json!({"ProxyCommand": "sh -c 'echo the token has expired >&2; exit 1'"});
        client
            .plan_all("", vec![json!({way: h1(json!({"options": proxy}))})])
            .fails(&["the token has expired"]);
    }
}

fn sudo_may_speak_any_language(lab: &Lab) {
    let client = fresh(lab);
    lab.on(3, r#"echo ops:right-one | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops
        printf '#!/bin/sh\n/usr/bin/sudo "$@" 2>/dev/null || { echo "sudo: Kennwort fehlt" >&2; exit 1; }\n' >/usr/local/bin/sudo
        chmod 755 /usr/local/bin/sudo"#);
    let ssh = json!({"address": "10.77.0.13", "user": "ops", "keyPath": "key"});
    client
        .plan("export MUSTER_SUDO_PASSWORD=right-one", ssh.clone())
        .ok();
    client
        .plan("export MUSTER_SUDO_PASSWORD=wrong-one", ssh)
        .fails(&["sudo refuses", "Kennwort"]);
}

/// As sudo-rs 0.2.5 does.
fn a_sudo_that_reads_ahead_of_the_password_gets_the_script(lab: &Lab) {
    let client = fresh(lab);
    lab.on(
        3,
        r#"useradd -m greedy; cp -r /root/.ssh ~greedy; chown -R greedy ~greedy
        echo greedy:secret | chpasswd; echo 'greedy ALL=(ALL) ALL' >/etc/sudoers.d/greedy
        printf '%s\n' '#!/bin/bash' '[ "$1" = -S ] || exec /usr/bin/sudo "$@"' \
          'sleep 1; password=$(dd bs=1M count=1 2>/dev/null | sed -n 1p)' \
          'exec /usr/bin/sudo "$@" < <(exec 2>&-; echo "$password"; cat)' >/usr/local/bin/sudo
        chmod 755 /usr/local/bin/sudo"#,
    );
    let login = h1(json!({"address": "10.77.0.13", "user": "greedy"}));
    let ran = client.plan("export MUSTER_SUDO_PASSWORD=secret", login);
    lab.on(3, "rm /usr/local/bin/sudo");
    ran.ok();
}

fn the_named_known_hosts_file_binds_both_clients(lab: &Lab) {
    let client = fresh(lab);
    client.sh(r#"echo "10.77.0.11 $(cat other1.pub)" >wrong; ssh-keyscan 10.77.0.11 >right"#);
    for transport in ["ssh", "openSSH"] {
        let plan = |file: &str| {
            let host = json!({transport: h1(json!({"user": "root"}))});
            client.plan_all(&format!("export SSH_KNOWN_HOSTS={file}"), vec![host])
        };
        plan("wrong").fails(&["[host-unreachable]"]);
        plan("mistyped").fails(&["SSH_KNOWN_HOSTS: mistyped"]);
        plan("right").ok();
    }
    let unchecked = client.plan("export SSH_KNOWN_HOSTS=", h1(json!({}))).ok();
    assert!(
        unchecked.err.contains("is not checked"),
        "{}",
        unchecked.err
    );
}
