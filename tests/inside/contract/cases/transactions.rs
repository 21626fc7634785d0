//! Commits, restarts, reboots and rollbacks.

use super::*;

pub async fn a_confirmed_transaction_restarts_once(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    let before = rig.process();
    host.fails(
        commit("early", vec![Change::Put(StagedFile::beside(ODD))], None),
        "is gone",
    )
    .await;
    let changes = vec![host.put(ENV, "A=2\n").await, host.put(ODD, "new").await];
    host.twice(commit("t", changes, Some(Duration::from_secs(600))))
        .await;
    let facts = host.facts(&[]).await;
    assert!(
        facts.timer_armed
            && facts
                .open_transaction
                .is_some_and(|open| open.id == "t" && !open.restarted)
    );
    assert_eq!(rig.process(), before);

    host.fails(
        commit("rival", Vec::new(), None),
        "neither confirmed nor rolled back",
    )
    .await;
    host.fails(
        Op::Write {
            commit: Commit::new(&paths(), Vec::new()),
            note: None,
        },
        "neither confirmed nor rolled back",
    )
    .await;
    host.fails(restart("rival"), "rolled back").await;
    assert!(!host.end("rival", TransactionEnd::RollBack).await);
    host.tidy().await;

    host.ok(restart("t")).await;
    let after = rig.process();
    host.ok(restart("t")).await;
    assert!(
        after != before
            && rig.process() == after
            && host.facts(&[]).await.open_transaction.unwrap().restarted
    );
    assert!(
        !host.end("t", TransactionEnd::Confirm).await
            && !host.end("t", TransactionEnd::RollBack).await
    );
    let facts = host.facts(&[]).await;
    assert!(!facts.timer_armed && facts.open_transaction.is_none() && !rig.has_hidden_files());
    assert_eq!(
        (host.variable().await, rig.process()),
        ("2".to_owned(), after)
    );
}

pub async fn a_rollback_restores_content_modes_and_owners(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    let files = [ODD, OTHER, "/srv/removed", "/srv/added", ENV];
    rig.write(ODD, "odd", 0o4755);
    rig.write(OTHER, "other", 0o604);
    rig.write("/srv/removed", "removed", 0o400);
    let before = files.map(|path| rig.file(path));
    for (id, restarts) in [("plain", false), ("restarted", true)] {
        let process = rig.process();
        let changes = vec![
            Change::Access(
                ODD.to_owned(),
                Access {
                    owner: "ops".to_owned(),
                    ..Access::root(0o600)
                },
            ),
            host.put(OTHER, "new").await,
            Change::Remove(StagedFile::beside("/srv/removed")),
            host.put("/srv/added", "new").await,
            host.put(ENV, "A=2\n").await,
        ];
        host.commit(id, changes.clone(), None).await.unwrap();
        assert!(
            files
                .iter()
                .zip(&before)
                .all(|(path, old)| rig.file(path) != *old)
        );
        if restarts {
            host.ok(restart(id)).await;
        }
        assert!(
            host.end(id, TransactionEnd::RollBack).await
                && host.end(id, TransactionEnd::Confirm).await
        );
        assert_eq!(files.map(|path| rig.file(path)), before);
        assert_eq!(
            (host.variable().await, rig.process() != process),
            ("1".to_owned(), restarts)
        );
        host.fails(commit(id, changes, None), "already rolled back")
            .await;
        assert!(!rig.has_hidden_files());
    }
}

pub async fn a_commit_that_fails_halfway_rolls_itself_back(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    rig.write(ODD, "odd", 0o644);
    rig.write(OTHER, "other", 0o644);
    rig.pin(OTHER, true);
    let process = rig.process();
    let changes = vec![host.put(ODD, "new").await, host.put(OTHER, "new").await];
    host.fails(commit("t", changes, Some(Duration::from_secs(600))), "busy")
        .await;
    assert_eq!(
        [rig.file(ODD), rig.file(OTHER)],
        [
            on_disk("odd", 0o644, "root"),
            on_disk("other", 0o644, "root")
        ]
    );
    let facts = host.facts(&[]).await;
    assert!(facts.open_transaction.is_none() && !facts.timer_armed && rig.process() == process);
    assert!(host.end("t", TransactionEnd::RollBack).await);
}

pub async fn an_interrupted_step_can_be_repeated(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    for milliseconds in [5, 20, 45, 90, 200] {
        let (id, before) = (format!("t{milliseconds}"), rig.process());
        let place = StagedFile::beside(ENV);
        let steps = [
            Op::Stage(vec![transfer(
                &place,
                Payload::Text(format!("A={milliseconds}\n").into()),
            )]),
            commit(
                &id,
                vec![Change::Put(place)],
                Some(Duration::from_secs(600)),
            ),
            restart(&id),
            end(&id, TransactionEnd::Confirm),
            Op::Tidy { paths: paths() },
        ];
        for op in steps {
            let _ = timeout(Duration::from_millis(milliseconds), host.0.run(&op)).await;
            host.0.cancel().await.unwrap();
            assert!(!answer::was_rolled_back(&host.ok(op).await));
        }
        assert_eq!(host.variable().await, milliseconds.to_string());
        assert!(
            rig.process() != before
                && !rig.has_hidden_files()
                && host.facts(&[]).await.open_transaction.is_none()
        );
    }
}

pub async fn the_timer_rolls_back_unless_it_is_rearmed(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    let op = commit(
        "t",
        vec![host.put(ENV, "A=2\n").await],
        Some(Duration::from_secs(6)),
    );
    for _ in 0..8 {
        host.ok(op.clone()).await;
        sleep(Duration::from_secs(1)).await;
    }
    host.ok(restart("t")).await;
    assert_eq!(host.variable().await, "2");
    eventually("the timer has fired", || {
        rig.file(ENV).unwrap().0 == "A=1\n"
    })
    .await;
    assert!(host.end("t", TransactionEnd::Confirm).await);
    assert_eq!(host.variable().await, "1");
}

pub async fn a_disarmed_transaction_stays_open(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    let disarm = Op::Disarm {
        transaction: "t".to_owned(),
    };
    host.ok(commit(
        "t",
        vec![host.put(ENV, "A=2\n").await],
        Some(Duration::from_secs(5)),
    ))
    .await;
    assert!(!answer::was_rolled_back(&host.twice(disarm.clone()).await));
    host.ok(restart("t")).await;
    sleep(Duration::from_secs(6)).await;
    let facts = host.facts(&[]).await;
    assert!(facts.open_transaction.unwrap().disarmed && !facts.timer_armed);
    assert_eq!(host.variable().await, "2");
    assert!(host.end("t", TransactionEnd::RollBack).await);
    assert_eq!(host.variable().await, "1");
    assert!(answer::was_rolled_back(&host.twice(disarm).await));
}

pub async fn a_reboot_keeps_the_transaction_open(rig: &impl Rig) {
    let host = Host::installed(rig).await;
    let boot = host.facts(&[]).await.boot;
    host.commit(
        "t",
        vec![host.put(ENV, "A=2\n").await],
        Some(Duration::from_secs(600)),
    )
    .await
    .unwrap();
    let reboot = Op::Reboot {
        paths: paths(),
        transaction: "t".to_owned(),
    };
    let _ = host.0.run(&reboot).await;
    let health = Op::Health {
        paths: paths(),
        exits: false,
    };
    let is_back = async || {
        host.0
            .run(&health)
            .await
            .map(|output| answer::health(&output))
            .is_ok_and(|now| now.boot != boot && now.instance.is_some())
    };
    timeout(Duration::from_secs(120), async {
        while !is_back().await {
            sleep(Duration::from_millis(300)).await
        }
    })
    .await
    .unwrap();
    let process = rig.process();
    host.ok(reboot).await;
    let facts = host.facts(&[]).await;
    assert!(facts.timer_armed && facts.open_transaction.is_some_and(|open| open.restarted));
    assert_eq!(
        (host.variable().await, rig.process()),
        ("2".to_owned(), process)
    );
}
