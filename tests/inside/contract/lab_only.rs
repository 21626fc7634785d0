//! What the scripts do with things that the simulated host lacks: mounts, control groups, and the
//! files of another release.

mod on_a_lab_host {
    use std::sync::Arc;

    use crate::digest::Digest;
    use crate::facts::Known;
    use crate::history::LIMIT;
    use crate::host::{Op, Payload, TransactionEnd, answer};
    use crate::inside::contract::Rig;
    use crate::inside::contract::cases::{ENV, Host, restart, run_command, transfer, wipe};
    use crate::inside::contract::lab_host::{LabHost, connect};
    use crate::inside::released;
    use crate::plan::{Change, StagedFile, Wipe};

    #[tokio::test(flavor = "multi_thread")]
    async fn a_file_on_another_mount_is_replaced_in_one_step() {
        let rig = LabHost::boot("another mount");
        let host = Host::installed(&rig).await;
        // A second mount of the same file system, which the facts cannot tell from the first.
        rig.sh("mkdir -p /srv/images /srv/disk; mount --bind /srv/disk /srv/images; echo old >/srv/images/a; ln /srv/images/a /srv/images/open");
        let place = StagedFile::on_host("/srv/images/a", &host.facts(&["/srv/images/a"]).await);
        assert!(place.staged.starts_with("/srv/.muster-"), "{place:?}");
        host.stage_at(&place, "new\n").await;
        host.commit("t", vec![Change::Put(place)], None)
            .await
            .unwrap();
        assert_eq!(
            rig.sh("cat /srv/images/a /srv/images/open; ls -A /srv/images"),
            "new\nold\na\nopen"
        );
        assert!(host.end("t", TransactionEnd::RollBack).await);
        assert_eq!(rig.sh("cat /srv/images/a"), "old");

        rig.sh("umount /srv/images; mount -t tmpfs own /srv/images");
        let place = StagedFile::on_host("/srv/images/a", &host.facts(&["/srv/images/a"]).await);
        assert!(
            place.staged.starts_with("/srv/images/.muster-"),
            "{place:?}"
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_large_file_takes_as_many_channels_as_the_host_allows() {
        let rig = LabHost::boot("parts");
        let host = Host(rig.machine());
        let path = rig.lab.path("large");
        rig.lab
            .run(&["sh", "-c", "head -c 70000001 /dev/urandom >large"])
            .ok();
        let digest = Digest::of(std::fs::read(&path).unwrap());
        let place = StagedFile::beside("/srv/large");
        let stage = || {
            let (path, sent) = (path.as_str().into(), Arc::default());
            Op::Stage(vec![transfer(&place, Payload::Local { path, sent })])
        };
        let counting = "#!/bin/sh\necho >>/parts; exec /usr/bin/dd \"$@\"";
        rig.write("/usr/local/bin/dd", counting, 0o755);
        for (sessions, further_parts) in [(1, 0), (2, 1), (10, 3)] {
            rig.sh(&format!(
                ": >/parts; echo MaxSessions {sessions} >/etc/ssh/sshd_config.d/0.conf; systemctl restart ssh"
            ));
            Host(connect(&rig.lab)).ok(stage()).await;
            let arrived = rig.sh(&format!("sha256sum <{}; wc -l </parts", place.staged));
            assert_eq!(arrived, format!("{digest}  -\n{further_parts}"));
        }

        rig.sh("mount -t tmpfs -o size=40m small /srv");
        host.fails(stage(), "No space left").await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn no_hidden_name_appears_in_a_directory_that_k0s_watches() {
        let rig = LabHost::boot("watched");
        let host = Host::installed(&rig).await;
        rig.sh("mkdir -p /srv/images; echo old >/srv/images/a");
        let place = StagedFile::on_host("/srv/images/a", &host.facts(&["/srv/images/a"]).await);
        // Nothing can be given either hidden name there.
        let [new, old] =
            [&place.staged, &place.previous].map(|path| path.replace("/srv/", "/srv/images/"));
        rig.sh(&format!(
            "touch {new} {old}; mount --bind /dev/null {new}; mount --bind /dev/null {old}"
        ));
        host.stage_at(&place, "new\n").await;
        host.commit("t", vec![Change::Put(place)], None)
            .await
            .unwrap();
        assert_eq!(rig.sh("cat /srv/images/a"), "new");
        assert!(host.end("t", TransactionEnd::RollBack).await);
        assert_eq!(rig.sh("cat /srv/images/a"), "old");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn live_files_are_relabelled_and_only_they_are_flushed() {
        let rig = LabHost::boot("labels");
        let host = Host::installed(&rig).await;
        // As uutils' does, this sync waits for every file system unless it has -d.
        rig.write(
            "/usr/bin/sync",
            "#!/bin/sh\n[ \"$1\" = -d ] || echo all >>/calls\necho sync \"$@\" >>/calls\n",
            0o755,
        );
        rig.write(
            "/usr/sbin/restorecon",
            "#!/bin/sh\necho restorecon \"$@\" >>/calls\n",
            0o755,
        );
        let place = StagedFile::beside("/srv/a b");
        host.stage_at(&place, "new\n").await;
        host.commit("t", vec![Change::Put(place)], None)
            .await
            .unwrap();
        assert!(host.end("t", TransactionEnd::RollBack).await);
        let calls = rig.sh("cat /calls");
        assert!(!calls.contains("all\n"), "{calls}");
        assert_eq!(
            calls
                .matches("restorecon -i /srv/a b\nsync -d /srv/")
                .count(),
            2,
            "{calls}"
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_change_with_no_timer_counts_as_started_once_k0s_has_started_by_itself() {
        let rig = LabHost::boot("one way");
        let host = Host::installed(&rig).await;
        host.commit("t", Vec::new(), None).await.unwrap();
        assert!(!host.facts(&[]).await.open_transaction.unwrap().restarted);
        rig.sh("systemctl restart k0sworker");
        assert!(host.facts(&[]).await.open_transaction.unwrap().restarted);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_repeat_ends_the_attempt_that_was_given_up_and_nothing_else() {
        use crate::inside::contract::cases::{download, transfer};

        let rig = LabHost::boot("repeat");
        let machine = rig.machine();
        let curl = "#!/bin/sh\n[ -e /tried ] || { touch /tried; exec sleep 4321; }\necho new\n";
        rig.write("/usr/bin/curl", curl, 0o755);
        let place = StagedFile::beside("/srv/a");
        let stage = Op::Stage(vec![transfer(&place, download("unused".to_owned()))]);
        let hook = Op::Hook {
            command: "touch /waits; until [ -e /go ]; do sleep 0.1; done".to_owned(),
            environment: Default::default(),
        };
        let both_running = async {
            while rig.file("/tried").is_none() || rig.file("/waits").is_none() {
                tokio::task::yield_now().await;
            }
        };
        let staging = async {
            tokio::select! {
                _ = machine.run(&stage) => panic!("the download returned"),
                () = both_running => {}
            }
            let limit = std::time::Duration::from_secs(30);
            let repeated = tokio::time::timeout(limit, machine.run(&stage)).await;
            rig.sh("touch /go");
            repeated.expect("the first attempt still holds the host")
        };
        tokio::try_join!(machine.run(&hook), staging).unwrap();
        assert_eq!(rig.file(&place.staged).unwrap().0, "new\n");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_reset_kills_only_the_processes_of_its_pods() {
        let rig = LabHost::boot("processes");
        let host = Host::installed(&rig).await;
        let uid = "0a1b2c3d-0000-4000-8000-000000000001";
        let slice = format!("kubepods-pod{}.slice", uid.replace('-', "_"));
        rig.sh(&format!(
            "mkdir -p /var/lib/k0s/kubelet/pods/{uid} /var/lib/k0s/kubelet/pods/stander"
        ));
        rig.sh(&format!("systemd-run -q --slice {slice} sh -c 'exec sleep 4321'; until pgrep -f '^sleep 432[1]'; do sleep 0.1; done; systemd-run -q -u bystander-{uid} sh -c 'sleep 999; : k0s {uid}'"));
        assert!(rig.is_sleeping());
        assert_eq!(host.reset(wipe()).await.left, [""; 0]);
        assert!(!rig.is_sleeping());
        assert_eq!(
            rig.sh(&format!("systemctl is-active bystander-{uid}")),
            "active"
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_command_outlives_its_connection_and_needs_restarting_is_asked() {
        let rig = LabHost::boot("command");
        let host = Host::installed(&rig).await;
        // It ends the SSH session that it runs in, as an upgrade of a network daemon may.
        let command =
            "echo began >>/log; pkill -f '^sshd.*: root'; sleep 2; echo ended | tee -a /log";
        assert_eq!(host.ok(run_command(command, "one")).await, b"ended\n");
        assert_eq!(rig.sh("cat /log"), "began\nended");

        host.ok(Op::ForgetMaintenance).await;
        let waiting = host.ok(run_command(
            "until [ -e /go ]; do touch /waits; sleep 0.1; done",
            "two",
        ));
        let looking = async {
            while rig.file("/waits").is_none() {
                tokio::task::yield_now().await;
            }
            let runs = host.facts(&[]).await.runs_command;
            rig.sh("touch /go");
            runs
        };
        assert!(tokio::join!(waiting, looking).1);
        assert!(!host.facts(&[]).await.runs_command);

        let answers = |script: &str| rig.write("/usr/bin/needs-restarting", script, 0o755);
        answers("exit 0");
        assert_eq!(
            answer::reboot_pending(&host.ok(Op::RebootPending).await).value(),
            Some(&false)
        );
        answers("echo Reboot is required; exit 1");
        assert_eq!(
            answer::reboot_pending(&host.ok(Op::RebootPending).await).value(),
            Some(&true)
        );
        answers("echo Traceback >&2; exit 1");
        host.fails(Op::RebootPending, "Traceback").await;
        let observed = host.facts(&[]).await.reboot_pending;
        assert_eq!(
            observed.cause().unwrap().to_string(),
            "needs-restarting: Traceback"
        );

        let needs_reboot = async || answer::reboot_pending(&host.ok(Op::RebootPending).await);
        rig.sh("rm /usr/bin/needs-restarting; mkdir -p /boot; touch /boot/vmlinuz-$(uname -r) /boot/vmlinuz-1.0");
        assert_eq!(needs_reboot().await, Known::Is(false));
        rig.sh("touch /boot/vmlinuz-99.1.0-2-amd64");
        assert_eq!(needs_reboot().await, Known::Is(true));
        rig.write("/usr/bin/dnf", "echo No such command: $1; exit 1", 0o755);
        assert_eq!(needs_reboot().await, Known::Is(true));
        rig.sh("rm /boot/vmlinuz-* /run/systemd/container");
        assert_eq!(needs_reboot().await, Known::Absent);
        rig.write("/usr/bin/dnf", "[ \"$*\" != 'needs-restarting -r' ]", 0o755);
        assert_eq!(needs_reboot().await, Known::Is(true));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_reset_kills_the_api_server_only_if_asked_and_no_other_process() {
        let rig = LabHost::boot("api server");
        let host = Host::installed(&rig).await;
        for (name, kills_api_server, left) in [
            ("kube-apiserver", false, "1"),
            ("kube-apiserver", true, "0"),
            ("bystander", true, "1"),
        ] {
            rig.sh(&format!(
                "mkdir -p /run/k0s; cp /bin/sleep /srv/{name}; systemd-run -q -p Type=exec -u held /srv/{name} 600
                systemctl show --value -p MainPID held >/run/k0s/kube-apiserver.pid"
            ));
            let wipe = Wipe {
                kills_api_server,
                ..wipe()
            };
            host.reset(wipe).await;
            assert_eq!(rig.sh(&format!("pgrep -cx {name} || :")).trim(), left);
            rig.sh("systemctl stop held || :; systemctl reset-failed");
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_timer_does_not_run_out_during_a_slow_stop() {
        let rig = LabHost::boot("slow stop");
        let host = Host::installed(&rig).await;
        rig.sh("for unit in k0scontroller k0sworker; do mkdir -p /run/systemd/system/$unit.service.d; \
                printf '[Service]\\nExecStop=/bin/sleep 14\\n' >/run/systemd/system/$unit.service.d/slow.conf; done; \
                systemctl daemon-reload");
        let place = StagedFile::beside(ENV);
        host.stage_at(&place, "A=2\n").await;
        let timer = Some(std::time::Duration::from_secs(10));
        host.commit("t", vec![Change::Put(place)], timer)
            .await
            .unwrap();
        host.ok(restart("t")).await;
        assert!(
            !host.end("t", TransactionEnd::Confirm).await,
            "it was rolled back"
        );
        assert_eq!(rig.file(ENV).unwrap().0, "A=2\n");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_released_record_of_a_command_keeps_it_from_running_again() {
        let rig = LabHost::boot("released command");
        let host = Host::installed(&rig).await;
        let record = released::text("workloads/patching/command");
        rig.sh(&format!(
            "mkdir -p /var/lib/muster; printf '{record}' >/var/lib/muster/command"
        ));
        for (run, runs) in [
            (record.split(' ').nth(1).unwrap(), false),
            ("another", true),
        ] {
            let mut op = run_command("touch /root/ran", run);
            let Op::Run { command, .. } = &mut op else {
                unreachable!()
            };
            command.run = run.to_owned();
            host.ok(op).await;
            assert_eq!(rig.file("/root/ran").is_some(), runs);
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_history_keeps_to_its_limit() {
        let rig = LabHost::boot("history");
        let host = Host::installed(&rig).await;
        let record = |name: &str, opens| Op::Record {
            name: name.to_owned(),
            lines: "line".to_owned(),
            opens,
        };
        let half = LIMIT / 2;
        rig.sh(&format!(
            "mkdir /var/lib/muster/history; cd /var/lib/muster/history; truncate -s {half} 1.rollout.jsonl 2.other.jsonl 3.other.jsonl"
        ));
        host.ok(record("4.other.jsonl", true)).await;
        host.ok(record("5.other.jsonl", false)).await;
        assert_eq!(
            rig.sh("ls /var/lib/muster/history"),
            "1.rollout.jsonl\n3.other.jsonl\n4.other.jsonl"
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_journal_has_all_that_the_new_process_says_and_nothing_of_the_old() {
        let rig = LabHost::boot("journal");
        let host = Host::installed(&rig).await;
        // The old process complains as it stops. systemd's `Started` is held back, as on a busy host,
        // where it may reach the journal after the new process's first lines.
        let drop_in = "[Service]\nExecStop=/bin/sh -c 'echo complaint; sleep 1'\n\
            ExecStartPost=/usr/bin/printf 'not \\\\377 text\\\\n'\nSyslogLevel=notice\nLogLevelMax=notice\n";
        rig.sh("mkdir /etc/systemd/system/k0sworker.service.d");
        rig.write(
            "/etc/systemd/system/k0sworker.service.d/journal.conf",
            drop_in,
            0o644,
        );
        rig.sh("systemctl daemon-reload");

        let paths = wipe().paths;
        host.commit("t", Vec::new(), None).await.unwrap();
        host.ok(Op::Restart {
            paths: paths.clone(),
            transaction: "t".to_owned(),
        })
        .await;
        rig.sh("until [ $(journalctl -u k0sworker -o cat | grep -ac -e ^starting -e ^complaint -e text$) = 4 ]; do sleep 0.1; done");
        let mut messages = answer::journal(&host.ok(Op::Journal { paths }).await);
        messages.sort();
        assert_eq!(messages, ["not \u{fffd} text", "starting"]);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_released_open_restart_ends_either_way() {
        let rig = LabHost::boot("released");
        let host = Host::installed(&rig).await;
        let root = released::path("open-restart");
        for (verdict, round) in [
            (TransactionEnd::RollBack, "ROUND=\"2\""),
            (TransactionEnd::Confirm, "ROUND=\"3\""),
        ] {
            for path in glob::glob(&format!("{}/**/*", root.display()))
                .unwrap()
                .flatten()
                .filter(|path| path.is_file())
            {
                let text = std::fs::read_to_string(&path).unwrap();
                rig.write(
                    &format!("/{}", path.strip_prefix(&root).unwrap().display()),
                    &text,
                    0o600,
                );
            }
            rig.sh("rm -f /var/lib/muster/undone");
            let open = host.facts(&[]).await.open_transaction.unwrap();
            assert_eq!(
                host.end(&open.id, verdict).await,
                verdict == TransactionEnd::RollBack
            );
            assert!(open.restarted && rig.file(ENV).unwrap().0.contains(round));
            assert!(!rig.has_hidden_files() && !host.facts(&[]).await.timer_armed);
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_fence_deletes_no_database_that_its_archive_lacks() {
        let rig = LabHost::boot("fence");
        let host = Host::installed(&rig).await;
        let k0s = "#!/bin/sh\n[ $1 != backup ] || tar -czf $5/k0s_backup_1.tar.gz -C $3 pki\n";
        rig.sh("rm /usr/local/bin/k0s");
        rig.write("/usr/local/bin/k0s", k0s, 0o755);
        for name in ["pki/ca.key", "pki/ca.crt", "db/state.db"] {
            rig.write(&format!("/var/lib/k0s/{name}"), "precious", 0o600);
        }
        let fence = crate::plan::Fence {
            paths: wipe().paths,
            database: Some("/var/lib/k0s/db/state.db".to_owned()),
            is_stale: false,
        };
        let said = host.ok(Op::Fence(fence)).await;
        assert!(said.starts_with(b"its data stays in"));
        assert_eq!(rig.sh("cat /var/lib/k0s/db/*/state.db"), "precious");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_command_that_was_cut_short_leaves_no_override_of_needrestart() {
        const OVERRIDE: &str = "/etc/needrestart/conf.d/muster.conf";
        let rig = LabHost::boot("override");
        let host = Host::installed(&rig).await;
        rig.write(OVERRIDE, "left\n", 0o600);
        rig.write("/var/lib/muster/command", "1 run one\n", 0o600);
        host.fails(run_command("true", "one"), "cut short").await;
        assert_eq!(rig.file(OVERRIDE), None);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_k0s_that_hangs_after_its_api_server_holds_up_no_stop() {
        let rig = LabHost::boot("stuck");
        let host = Host::installed(&rig).await;
        let stuck = "#!/bin/sh\n[ \"$1\" != reset ] || exit 0
            /srv/kube-apiserver 9999 & trap \"kill $!\" TERM
            echo $! >/run/k0s/kube-apiserver.pid; while :; do sleep 1; done";
        rig.sh("mkdir -p /run/k0s; cp /bin/sleep /srv/kube-apiserver");
        rig.write("/usr/local/bin/k0s", stuck, 0o755);
        let await_api_server = || {
            rig.sh(
                "until pgrep -x kube-apiserver -F /run/k0s/kube-apiserver.pid; do sleep 0.1; done",
            )
        };
        rig.sh("systemctl restart k0sworker");
        await_api_server();
        // As in muster's unit, only k0s itself is asked to end.
        rig.sh("sed -i '/^ExecStart/a KillMode=process' /etc/systemd/system/k0sworker.service; systemctl daemon-reload");
        let assert_kills = |count| {
            let journal = rig.sh("journalctl --sync; journalctl -u k0sworker");
            assert!(!journal.contains("timed out"), "{journal}");
            assert_eq!(journal.matches("status=9/KILL").count(), count, "{journal}");
        };
        let before = rig.process();
        host.commit("t", Vec::new(), None).await.unwrap();
        host.ok(restart("t")).await;
        assert_ne!(rig.process(), before);
        assert_kills(1);
        await_api_server();
        host.end("t", TransactionEnd::RollBack).await;
        assert_kills(2);
        await_api_server();
        let removal = Wipe {
            kills_api_server: false,
            ..wipe()
        };
        host.reset(removal).await;
        assert_kills(3);
    }
}
