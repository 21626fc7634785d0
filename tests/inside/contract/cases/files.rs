//! Looking, staging, validating and writing.

use std::time::Duration;

use super::*;

pub async fn looking_describes_files_and_changes_nothing(rig: &impl Rig) {
    let host = Host(rig.machine());
    rig.write(ODD, "one\n\ntwo", 0o640);
    for _ in 0..2 {
        let facts = host.facts(&[ODD, OTHER]).await;
        assert_eq!(
            (facts.files[ODD].digest.clone(), facts.files[ODD].mode),
            (Some(Digest::of("one\n\ntwo")), 0o640)
        );
        assert!(
            facts.systemd
                && !facts.is_installed()
                && !facts.has_debris
                && !facts.files.contains_key(OTHER)
        );
        assert_eq!(
            answer::texts(&host.ok(Op::Read(vec![ODD.to_owned()])).await),
            [(ODD.to_owned(), "one\n\ntwo".to_owned())]
        );
        let survivors = Op::Survivors(vec![OTHER.to_owned(), ODD.to_owned()]);
        assert_eq!(answer::paths(&host.ok(survivors).await), [ODD]);
        let health = answer::health(
            &host
                .ok(Op::Health {
                    paths: paths(),
                    exits: true,
                })
                .await,
        );
        assert!(health.stopped && health.instance.is_none() && health.boot == facts.boot);
    }
    host.fails(Op::Read(vec![OTHER.to_owned()]), OTHER).await;

    let host = Host::installed(rig).await;
    assert_eq!(host.variable().await, "1");
    let facts = host.facts(&[]).await;
    let health = answer::health(
        &host
            .ok(Op::Health {
                paths: paths(),
                exits: false,
            })
            .await,
    );
    assert_eq!(
        health.instance,
        Some(facts.process.as_ref().unwrap().instance.clone())
    );
    assert!(facts.enabled && facts.is_installed() && facts.disk_version().is_some());
    // journald may be a moment behind.
    let started = async {
        let journal = || host.ok(Op::Journal { paths: paths() });
        while !answer::journal(&journal().await).contains(&"starting".to_owned()) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), started)
        .await
        .unwrap();
}

pub async fn staging_touches_no_live_file(rig: &impl Rig) {
    let host = Host(rig.machine());
    rig.write(ODD, "live", 0o644);
    let place = StagedFile::beside(ODD);
    let large = "large\n".repeat(100_000);
    let local = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&local, "local").unwrap();
    let from_here = Payload::Local {
        path: local.path().to_owned(),
        sent: Arc::default(),
    };
    for (payload, text) in [
        (Payload::Text("'$(id)\n".into()), "'$(id)\n"),
        (Payload::Text(large.as_str().into()), &large),
        (from_here, "local"),
        (
            Payload::Bytes(b"\0%s\\c'\n\n".as_slice().into()),
            "\0%s\\c'\n\n",
        ),
    ] {
        let mut file = transfer(&place, payload);
        (file.access.owner, file.expected) = ("ops".to_owned(), Some(Digest::of(text)));
        host.twice(Op::Stage(vec![file])).await;
        assert!(rig.file(&place.staged) == on_disk(text, 0o750, "ops"));
    }
    host.twice(Op::Stage(vec![transfer(&place, Payload::Staged)]))
        .await;

    let every_character = String::from_iter(('\0'..='\u{ff}').cycle().skip(b'-'.into()).take(256));
    let batch = [
        (0o644, "root"),
        (0o644, "ops"),
        (0o600, "ops"),
        (0o600, "ops"),
    ];
    let places = [0, 1, 2, 3].map(|number| StagedFile::beside(&format!("{OTHER}{number}")));
    let files = places.iter().zip(batch).map(|(place, (mode, owner))| {
        let mut file = transfer(place, Payload::Bytes(every_character.as_bytes().into()));
        (file.access.mode, file.access.owner) = (mode, owner.to_owned());
        file.expected = Some(Digest::of(&every_character));
        file
    });
    host.twice(Op::Stage(files.collect())).await;
    for (place, (mode, owner)) in places.iter().zip(batch) {
        assert!(rig.file(&place.staged) == on_disk(&every_character, mode, owner));
    }
    assert!(host.facts(&[]).await.has_debris);
    host.tidy().await;
    assert!(!rig.has_hidden_files() && !host.facts(&[]).await.has_debris);
    host.fails(
        Op::Stage(vec![transfer(&place, Payload::Staged)]),
        "is gone",
    )
    .await;
    assert_eq!(rig.file(ODD), on_disk("live", 0o644, "root"));
}

pub async fn a_download_is_verified(rig: &impl Rig) {
    let host = Host(rig.machine());
    let (url, place) = (rig.serve("notes", "served"), StagedFile::beside(ODD));
    let Payload::Url { environment, .. } = download(String::new()) else {
        unreachable!()
    };
    let fetch = |url| Op::Fetch {
        url,
        environment: environment.clone(),
    };
    assert_eq!(host.twice(fetch(url.clone())).await, b"served");
    assert_eq!(host.twice(fetch(format!("{url}-missing"))).await, b"");

    host.twice(Op::Stage(vec![transfer(&place, download(url.clone()))]))
        .await;
    assert_eq!(rig.file(&place.staged), on_disk("served", 0o750, "root"));
    let pinned = Transfer {
        expected: Some(Digest::of("other")),
        ..transfer(&place, download(url.clone()))
    };
    host.fails(Op::Stage(vec![pinned]), "SHA-256").await;
    host.fails(
        Op::Stage(vec![transfer(&place, download(format!("{url}-missing")))]),
        "could not be written",
    )
    .await;
    assert!(!rig.has_hidden_files());
}

pub async fn validation_asks_the_staged_binary(rig: &impl Rig) {
    let host = Host(rig.machine());
    let (binary, config) = (StagedFile::beside(ODD), StagedFile::beside(OTHER));
    let validate = Op::Validate {
        binary: binary.staged.clone(),
        role: Role::Controller,
        config: Some(config.staged.clone()),
        feature_gates: None,
    };
    host.fails(validate.clone(), "").await;
    host.stage_at(&binary, K0S).await;
    for (text, is_refused) in [
        ("podCIDR: not a range", true),
        ("podCIDR: 10.0.0.0/8", false),
    ] {
        host.stage_at(&config, text).await;
        let said = answer::validated(&host.ok(validate.clone()).await);
        assert_eq!(
            (said.version.unwrap().to_string(), said.invalid.is_some()),
            ("v1.34.3+k0s.0".to_owned(), is_refused)
        );
    }
}

pub async fn a_write_needs_no_restart(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    let process = rig.process();
    rig.write(OTHER, "old", 0o644);
    let changes = vec![
        host.put(ODD, "new").await,
        Change::Remove(StagedFile::beside(OTHER)),
        Change::Access(ENV.to_owned(), Access::root(0o600)),
    ];
    let note = StampNote {
        instance: host.facts(&[]).await.process.unwrap().instance,
        stamp: "1,noted".to_owned(),
    };
    host.twice(Op::Write {
        commit: Commit::new(&paths(), changes),
        note: Some(note),
    })
    .await;
    assert_eq!(
        [ODD, OTHER, ENV].map(|path| rig.file(path)),
        [
            on_disk("new", 0o750, "root"),
            None,
            on_disk("A=1\n", 0o600, "root")
        ]
    );
    assert_eq!(
        (rig.process(), host.facts(&[]).await.noted_stamp),
        (process, Some("1,noted".to_owned()))
    );
}

pub async fn preflight_finds_listeners_drop_ins_and_open_ports(rig: &impl Rig) {
    let host = Host(rig.machine());
    let drop_in = "/etc/k0s/containerd.d/it's *.toml";
    rig.write(drop_in, "version = 2\n", 0o600);
    rig.serve("page", "");
    let to = |port| Destination {
        address: "127.0.0.1".to_owned(),
        port,
    };
    let ask =
        async || answer::preflight(&host.ok(Op::Preflight(vec![to(8080), to(9)])).await).unwrap();
    let facts = ask().await;
    assert_eq!(facts.drop_ins[drop_in], "version = 2\n");
    assert_eq!(
        facts.connections,
        [(to(8080), Reach::Connected), (to(9), Reach::Refused)].into()
    );
    let server = Listener {
        address: None,
        port: 8080,
        program: Some("busybox".to_owned()),
    };
    assert!(facts.listeners.contains(&server) && !facts.has_service);

    Host::installed(rig).await;
    let facts = ask().await;
    assert!(facts.has_service && facts.listeners.contains(&server));
    rig.write("/etc/hosts", "", 0o644);
    let sysinfo = Op::Sysinfo {
        binary: BINARY.to_owned(),
        role: Role::Worker,
        data_dir: ODD.to_owned(),
    };
    let report = String::from_utf8(host.twice(sysinfo).await).unwrap();
    assert_eq!(
        requirements::rejections(&report),
        ["Name resolution: localhost: error: no such host"]
    );

    let staged = StagedFile::beside(ODD).staged;
    let bundle = Bundle {
        paths: paths(),
        staged,
        architecture: "amd64".to_owned(),
        is_discarded: true,
    };
    host.put(ODD, "images").await;
    host.twice(Op::ImportImages(bundle.clone())).await;
    assert!(!rig.has_hidden_files());
    host.fails(
        Op::ImportImages(Bundle {
            is_discarded: false,
            ..bundle
        }),
        "",
    )
    .await;
}
