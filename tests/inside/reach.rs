//! The table of changes, and the manual's copy of it. The lab's suite `reach` reads that copy.

use crate::k0s::Flags;
use crate::k0s::reach::{self, Reach, Setting, TABLE};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/in-place.md");
const HEADER: &str = "| Change | Names | Reach | Why |\n|---|---|---|---|\n";

fn row((setting, names, reach): &(Setting, &str, Reach)) -> String {
    let setting = match setting {
        Setting::Flag => "Flag of k0s",
        Setting::KubeletArgument => "Kubelet argument",
        Setting::Variable => "Variable",
        Setting::File => "File",
        Setting::Key => "Key of k0s.yaml",
        Setting::VersionStep => "Version step",
        Setting::Request => "`muster restart`",
    };
    let verdict = if reach.is_safe { "safe" } else { "drains" };
    format!(
        "| {setting} | `{}` | {verdict} | {} |\n",
        names.replace(' ', "`, `"),
        reach.why
    )
}

#[test]
fn the_manual_has_the_table() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(HEADER).unwrap();
    let after = rest
        .split_inclusive('\n')
        .skip_while(|line| line.starts_with('|'));
    let expected = format!(
        "{before}{HEADER}{}{}",
        String::from_iter(TABLE.iter().map(row)),
        String::from_iter(after)
    );
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        return std::fs::write(PAGE, expected).unwrap();
    }
    assert!(
        page == expected,
        "docs/in-place.md is out of date; run again with UPDATE_GOLDEN=1"
    );
}

#[test]
fn what_has_no_safe_row_drains() {
    let flag = |name: &str, entry: &str| reach::of_flag(&(name.to_owned(), Some(entry.to_owned())));
    let mut flags = Flags::default();
    flags.set("data-dir", "/data");
    let variable = |name| reach::of(Setting::Variable, name);
    for (number, (reach, is_safe)) in [
        (flag("labels", "tier"), true),
        (flag("taints", "a=b:NoSchedule"), true),
        (flag("taints", "a=b:NoExecute"), false),
        (flag("kubelet-extra-args", "--v"), true),
        (flag("kubelet-extra-args", "--volume-plugin-dir"), false),
        (flag("kubelet-extra-args", "--max-pods"), false),
        (flag("kubelet-extra-args", "--labels"), false),
        (flag("profile", ""), false),
        (variable("no_proxy"), true),
        (variable("SITE"), true),
        (variable("CONTAINERD_SNAPSHOTTER"), false),
        (variable("PATH"), false),
        (reach::of_file("/data/kubelet/config.json", &flags), true),
        (reach::of_file("/data/manifests/a/b.yaml", &flags), true),
        (reach::of_file("/data/images/a.tar", &flags), false),
        (reach::of_file("/database/manifests/a", &flags), false),
        (
            reach::of_file("/etc/k0s/containerd.d/a.toml", &flags),
            false,
        ),
        (reach::of_file("/opt/tool", &flags), false),
        (reach::of_key("spec.api.extraArgs.v"), true),
        (reach::of_key("spec.network.kuberouter.mtu"), false),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(reach.is_safe, is_safe, "row {number}: {}", reach.why);
    }
}
