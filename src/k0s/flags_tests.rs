use proptest::prelude::*;

use super::*;

fn parse(items: &[&str]) -> Result<Flags, FlagError> {
    let mut flags = Flags::default();
    for item in items {
        let (name, value) = split_item(item)?;
        flags.add(&name, value.as_deref(), None)?;
    }
    Ok(flags)
}

#[test]
fn spellings_of_one_thing_mean_the_same() {
    let groups: [&[&[&str]]; 7] = [
        &[
            &["--debug"],
            &["--debug=true"],
            &["-d"],
            &["--debug=false", "--debug 1"],
        ],
        &[
            &[],
            &["--debug=false"],
            &["--data-dir /var/lib/k0s/"],
            &["--verbose"],
            &["--logging=etcd=info"],
            &["--token-file=/t"],
        ],
        &[
            &["--disable-components=helm,coredns"],
            &[
                "--disable-components coredns",
                "--disable-components=\"helm,coredns\"",
            ],
        ],
        &[
            &["--labels=a=1,b=2"],
            &["--labels 'b=0'", "--labels=b=2,a=1"],
        ],
        &[
            &["--kubelet-extra-args=--a=1 --b=2"],
            &[
                "--kubelet-extra-args=--c",
                "--kubelet-extra-args \"--b=2  --a=1\"",
            ],
        ],
        &[
            &["--k0s-cloud-provider-update-frequency 90s"],
            &["--k0s-cloud-provider-update-frequency=1m30s"],
        ],
        &[
            &["--logging=kubelet=4"],
            &["-l etcd=debug", "--logging=kubelet=4,containerd=info"],
        ],
    ];
    let meaning = |items: &[&str]| parse(items).unwrap().meaning(None);
    for (i, group) in groups.iter().enumerate() {
        group
            .iter()
            .for_each(|items| assert_eq!(meaning(items), meaning(group[0]), "{items:?}"));
        assert!(
            groups[..i]
                .iter()
                .all(|other| meaning(other[0]) != meaning(group[0]))
        );
    }
}

#[test]
fn what_k0s_would_refuse() {
    assert_eq!(parse(&["debug"]), Err(FlagError::NotAFlag));
    assert_eq!(
        parse(&["--profile"]),
        Err(FlagError::NoValue("profile".into()))
    );
    assert_eq!(
        parse(&["--single=maybe"]),
        Err(FlagError::Type("single".into(), "true or false"))
    );
    assert_eq!(
        parse(&["--feature-gates=A=true", "--feature-gates=B=true"]),
        Err(FlagError::Repeated("feature-gates".into()))
    );
}

#[test]
fn a_flag_of_the_kubelet_is_pointed_to_its_place() {
    let flags = parse(&["--max-pods=9"]).unwrap();
    let why = crate::k0s::help::reject("  --debug  Logs more", &flags);
    assert!(why[0].ends_with("write `--kubelet-extra-args=--max-pods=VALUE`"));
}

#[test]
fn a_help_text_has_the_last_word() {
    let help = "Flags:\n  -c, --config string   file\n      --disable-components strings   disable (valid items: helm,coredns)\n      --novel   a --mention\n";
    let reject = |items: &[&str]| crate::k0s::help::reject(help, &parse(items).unwrap());
    assert_eq!(
        reject(&["-c /a", "--novel", "--disable-components=helm"]),
        [""; 0]
    );
    assert_eq!(
        reject(&["--mention", "--disable-components=helms"]),
        [
            "this host's k0s has no flag `--mention`",
            "this host's k0s has no component `helms`; did you mean `helm`?"
        ]
    );
}

proptest! {
    #![proptest_config(crate::inside::testing::seeded(3000))]
    #[test]
    fn what_is_rendered_is_read_back_as_the_same(items in prop::collection::vec(("--(labels|taints|profile|kubelet-extra-args|debug|novel|logging)[ =]", crate::inside::testing::AWKWARD), 0..4)) {
        let items: Vec<String> = items.into_iter().map(|(name, value)| name + &value).collect();
        if let Ok(flags) = parse(&items.iter().map(String::as_str).collect::<Vec<_>>()) {
            assert_eq!(Flags::from_argv(&flags.argv(), None).meaning(None), flags.meaning(None));
        }
    }
}
