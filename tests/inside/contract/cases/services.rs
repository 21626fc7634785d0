//! Hooks, the lock, resets, tokens and backups.

use super::*;

pub async fn a_hook_gets_its_variables_and_can_be_cancelled(rig: &impl Rig) {
    let host = Host(rig.machine());
    let environment = Environment::from([("V".to_owned(), ODD.to_owned())]);
    let hook = |command: &str| Op::Hook {
        command: command.to_owned(),
        environment: environment.clone(),
    };
    assert_eq!(
        host.twice(hook("printenv V")).await,
        format!("{ODD}\n").as_bytes()
    );
    host.fails(hook("false"), "exit status 1").await;

    let hanging = hook("sleep 4321; true");
    tokio::select! {
        _ = host.0.run(&hanging) => panic!("the hook returned"),
        () = eventually("the hook runs", || rig.is_sleeping()) => {}
    }
    assert!(rig.is_sleeping());
    for _ in 0..2 {
        host.0.cancel().await.unwrap();
        assert!(!rig.is_sleeping());
    }

    let check = |command: &str| Op::Check {
        paths: paths(),
        command: command.to_owned(),
        node: "h1".to_owned(),
        limit: Duration::from_secs(5),
    };
    host.twice(check("echo ${MUSTER_NODE} >> /srv/checked"))
        .await;
    assert_eq!(rig.file("/srv/checked").unwrap().0, "h1\nh1\n");
    host.fails(check("false"), "exit status 1").await;

    host.twice(Op::OweHook(HookPoint::AfterInstall)).await;
    assert_eq!(
        host.facts(&[]).await.owed_hooks,
        [HookPoint::AfterInstall].into()
    );
    host.twice(Op::HookPassed(HookPoint::AfterInstall)).await;
    rig.write("/var/lib/muster/owed.lead", "1\n", 0o600);
    host.twice(Op::HasLed).await;
    assert_eq!(rig.file("/var/lib/muster/owed.lead"), None);
    assert!(host.facts(&[]).await.owed_hooks.is_empty());

    let node = NodeName::new("h2");
    let pod = DetachedPod {
        node: node.clone(),
        namespace: "default".to_owned(),
        name: "web-1".to_owned(),
        uid: "7".to_owned(),
        hand_back: serde_json::json!({"$patch": "it's"}),
    };
    let note = || {
        rig.file("/var/lib/muster/detached/h2_7.pod")
            .map(|file| file.0)
    };
    host.twice(Op::NoteDetached {
        paths: paths(),
        pod,
    })
    .await;
    host.twice(Op::ForgetDetached(NodeName::new("h"))).await;
    assert_eq!(note().unwrap(), "1 default web-1 {\"$patch\":\"it's\"}\n");
    host.twice(Op::ForgetDetached(node)).await;
    assert_eq!(note(), None);
    assert_eq!(rig.file("/etc/systemd/system/muster-hand-back.timer"), None);
}

pub async fn a_lock_has_one_holder(rig: &impl Rig) {
    rig.write(
        "/etc/systemd/system/k0scontroller.service",
        "[Service]\nExecStart=/bin/true\n",
        0o644,
    );
    let host = Host(rig.machine());
    let holder = |run: &str| Holder {
        run: run.to_owned(),
        description: format!("{run}'s $(laptop)"),
    };
    let Ok(Attempt::Taken {
        mut lease,
        previous: None,
    }) = host.0.lock(&holder("first")).await
    else {
        panic!("not taken")
    };
    for run in ["first", "second"] {
        let Ok(Attempt::Held(by)) = host.0.lock(&holder(run)).await else {
            panic!("taken twice")
        };
        assert_eq!(
            (by.run.as_str(), by.description.as_str()),
            ("first", "first's $(laptop)")
        );
    }
    lease.renew().await.unwrap();
    assert_eq!(
        host.facts(&[]).await.lock_holder.unwrap(),
        "first's $(laptop)"
    );
    lease.release().await;
    assert_eq!(host.facts(&[]).await.lock_holder, None);
    let Ok(Attempt::Taken { previous, .. }) = host.0.lock(&holder("second")).await else {
        panic!("not freed")
    };
    assert_eq!(previous.unwrap(), "first");
}

pub async fn a_reset_spares_what_is_kept_and_staged(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    let kept = format!("/var/lib/k0s{ODD}");
    let staged = StagedFile::beside("/var/lib/k0s/next");
    for path in [
        ODD,
        OTHER,
        &kept,
        "/var/lib/k0s/data",
        STATE_JSON,
        "/var/lib/muster/owed.install.after",
    ] {
        rig.write(path, "x", 0o600);
    }
    host.stage_at(&staged, "next").await;
    host.stage_at(&StagedFile::beside(OTHER), "dropped").await;
    for _ in 0..2 {
        let wipe = Wipe {
            keep: vec![kept.clone()],
            staged: vec![staged.staged.clone()],
            owes_hook: true,
            ..wipe()
        };
        assert_eq!(host.reset(wipe).await.left, [""; 0]);
        let exist = |paths: &[&str]| {
            paths
                .iter()
                .map(|path| rig.file(path).is_some())
                .collect::<Vec<_>>()
        };
        assert_eq!(exist(&[OTHER, &kept, &staged.staged]), [true; 3]);
        assert_eq!(
            exist(&[
                ODD,
                BINARY,
                UNIT,
                ENV,
                STATE_JSON,
                "/var/lib/k0s/data",
                &StagedFile::beside(OTHER).staged
            ]),
            [false; 7]
        );
        let facts = host.facts(&[]).await;
        assert!(!facts.is_installed() && rig.process().is_none());
        assert_eq!(facts.owed_hooks, [HookPoint::AfterReset].into());
    }
    host.tidy().await;
    assert!(!rig.has_hidden_files());
}

pub async fn a_reset_that_fails_keeps_its_records(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    let config = paths().config;
    for path in [ODD, STATE_JSON, &config] {
        rig.write(path, "x", 0o600);
    }
    let wipe = Wipe {
        files: vec![config.clone(), ODD.to_owned()],
        ..wipe()
    };
    rig.pin(ODD, true);
    assert_eq!(host.reset(wipe.clone()).await.left, [ODD]);
    assert!(
        [UNIT, STATE_JSON, &config]
            .iter()
            .all(|path| rig.file(path).is_some())
            && host.facts(&[]).await.half_reset
    );
    rig.pin(ODD, false);
    assert_eq!(host.reset(wipe).await.left, [""; 0]);
    assert!(
        [ODD, UNIT, STATE_JSON, &config]
            .iter()
            .all(|path| rig.file(path).is_none())
            && !host.facts(&[]).await.half_reset
    );
}

pub async fn a_controller_makes_tokens_and_backups(rig: &impl Rig) {
    let host = Host(rig.machine());
    let driver = Driver::new(
        crate::config::tests::cluster(&rig.spec()),
        [(HostId::at(0), rig.machine())].into(),
        Arc::new(|_| {}),
    );
    let holder = Holder {
        run: "run".to_owned(),
        description: "a test".to_owned(),
    };
    driver
        .run(
            &Request::on_all_hosts(Command::Apply(Apply::default())),
            Approval::Unlimited,
            &holder,
        )
        .await
        .unwrap();
    let paths = InstallPaths {
        service: "k0scontroller",
        ..paths()
    };
    let arguments = ["get", "--raw", "/readyz"].map(str::to_owned).to_vec();
    assert_eq!(
        host.twice(Op::Kubectl {
            paths: paths.clone(),
            arguments
        })
        .await,
        b"ok"
    );

    let token = Op::CreateToken {
        paths: paths.clone(),
        role: Role::Worker,
        expiry: Duration::from_secs(600),
    };
    assert_ne!(host.ok(token.clone()).await, host.ok(token).await);
    assert!(rig.valid_tokens() == 2 && host.facts(&[]).await.has_tokens);
    host.tidy().await;
    assert!(rig.valid_tokens() == 0 && !host.facts(&[]).await.has_tokens);

    let archive = tempfile::NamedTempFile::new().unwrap();
    let into = archive.path().to_owned();
    host.twice(Op::Backup {
        paths: paths.clone(),
        into: into.clone(),
        stays: true,
    })
    .await;
    assert!(rig.file("/var/lib/muster/before-upgrade.tar.gz").is_none());
    let left = host
        .twice(Op::KeepBackup {
            hop: Some("v1.35".to_owned()),
        })
        .await;
    assert_eq!(left.trim_ascii(), b"/var/lib/muster/before-v1.35.tar.gz");
    for name in ["v1.35", "upgrade"] {
        assert!(
            rig.file(&format!("/var/lib/muster/before-{name}.tar.gz"))
                .is_some()
        );
    }
    rig.write(OTHER, "an archive", 0o600);
    host.twice(Op::Send {
        path: OTHER.to_owned(),
        into: into.clone(),
    })
    .await;
    assert_eq!(std::fs::read(&into).unwrap(), b"an archive");
    let listed = answer::paths(
        &host
            .ok(Op::Survivors(vec!["/var/lib/k0s/".to_owned()]))
            .await,
    );
    assert!(
        listed.contains(&"/var/lib/k0s/pki".to_owned()),
        "{listed:?}"
    );

    let has_scheduler = async || {
        let health = host
            .ok(Op::Health {
                paths: paths.clone(),
                exits: false,
            })
            .await;
        answer::health(&health)
            .components
            .contains_key("kube-scheduler")
    };
    while !has_scheduler().await {}
    let process = rig.process();
    host.twice(Op::StopComponent("kube-scheduler")).await;
    assert!(!has_scheduler().await && rig.process() == process);

    let backup = Op::Backup {
        paths: paths.clone(),
        into,
        stays: false,
    };
    let _ = timeout(Duration::from_millis(50), host.0.run(&backup)).await;
    host.0.cancel().await.unwrap();
    host.ok(backup).await;
    crate::observe::archive::verify(archive.path(), Some(crate::k0s::config::Database::Etcd))
        .unwrap();

    let place = StagedFile::beside(ODD);
    let restore = Op::Restore {
        paths: paths.clone(),
        archive: place.staged.clone(),
        id: "7".to_owned(),
        database: None,
    };
    host.fails(restore.clone(), "not fenced").await;
    host.twice(Op::Fence(crate::plan::Fence {
        paths,
        database: None,
        is_stale: false,
    }))
    .await;
    let facts = host.facts(&[]).await;
    assert!(
        facts.is_fenced()
            && facts.process.is_none()
            && !facts.has_etcd_data
            && facts.backups.len() == 3
    );
    host.ok(Op::Send {
        path: facts.rescued().unwrap().path.clone(),
        into: archive.path().to_owned(),
    })
    .await;
    assert!(
        crate::observe::archive::describe(archive.path())
            .unwrap()
            .revision
            .is_some()
    );
    host.ok(Op::Stage(vec![transfer(
        &place,
        Payload::Local {
            path: archive.path().to_owned(),
            sent: Arc::default(),
        },
    )]))
    .await;
    host.ok(restore).await;
    let facts = host.facts(&[]).await;
    assert!(
        facts.joined() && facts.owed_restore.as_deref() == Some("7") && !rig.has_hidden_files()
    );
    host.twice(Op::RestoreFinished).await;
    assert_eq!(host.facts(&[]).await.owed_restore, None);
}

pub async fn a_command_runs_once_in_an_attempt_and_not_again_once_it_has_passed(rig: &impl Rig) {
    let host = Host(rig.machine());
    let run = |attempt| {
        run_command(
            "echo ran >> /log; touch /run/reboot-required; test -e /srv/fine",
            attempt,
        )
    };
    let runs = || rig.file("/log").unwrap().0.lines().count();
    assert_eq!(
        answer::reboot_pending(&host.ok(Op::RebootPending).await).value(),
        Some(&false)
    );
    host.fails(run("first"), "exit status 1").await;
    assert_eq!(
        answer::reboot_pending(&host.ok(Op::RebootPending).await).value(),
        Some(&true)
    );
    assert_eq!(host.facts(&[]).await.reboot_pending.value(), Some(&true));
    rig.write("/srv/fine", "", 0o644);
    host.fails(run("first"), "exit status 1").await;
    assert_eq!(runs(), 1);
    host.twice(run("second")).await;
    host.ok(run("third")).await;
    assert_eq!(runs(), 2);
    host.twice(Op::ForgetMaintenance).await;
    host.ok(run("fourth")).await;
    assert_eq!(runs(), 3);
}
