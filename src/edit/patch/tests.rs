use proptest::prelude::*;

use super::*;
use crate::config::tree;

const FILE: &str = "\
# Our cluster.
apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
x-worker: &worker
  role: worker
  environment: {LEVEL: 1.30}
spec:
  hosts:
    - role: controller # the first
      ssh: &ssh {address: ${FIRST}, port: 22}
      installFlags: &flags
        # Why not?
        - --disable-components=helm,coredns # for now
        - '--kubelet-extra-args=--v=1'

    - role: controller
      ssh: *ssh
      installFlags: *flags
      environment:
    - <<: *worker
      files:
      - data: |
          text
        dst: /a
    - *worker
  k0s:
    version: \"${VERSION:-v1.34.3+k0s.0}\"
---
apiVersion: v1
kind: Namespace
metadata:   {name: other}
";

fn apply_to(text: &str, edits: &[Edit], hosts: &[usize]) -> Result<String, FileError> {
    Ok(apply(&[text], edits, &PatchScope::of_hosts(hosts.to_vec()))?.remove(0))
}

fn diff(edit: Edit, hosts: &[usize]) -> String {
    let edits = [edit];
    let after = apply_to(FILE, &edits, hosts).unwrap();
    assert_eq!(
        apply_to(&after, &edits, hosts).unwrap(),
        after,
        "a second run changes it"
    );
    assert_eq!(
        apply_to(&FILE.replace('\n', "\r\n"), &edits, hosts).unwrap(),
        after.replace('\n', "\r\n")
    );
    similar::TextDiff::from_lines(FILE, after.as_str())
        .unified_diff()
        .context_radius(0)
        .to_string()
}

#[test]
fn each_edit_changes_only_its_lines() {
    let set = |path: &str, value: &str| Edit::Set(path.into(), value.into());
    let cases = [
        (
            "a flag for all who share the anchor",
            Edit::AddFlag("--debug".into()),
            &[0, 1][..],
        ),
        (
            "a flag for the anchor's owner alone",
            Edit::AddFlag("--debug".into()),
            &[0],
        ),
        (
            "a flag for an alias alone",
            Edit::AddFlag("--debug".into()),
            &[1],
        ),
        (
            "a flag where there are none",
            Edit::AddFlag("--labels a=b".into()),
            &[2, 3],
        ),
        (
            "a flag that is there",
            Edit::AddFlag("--disable-components helm".into()),
            &[0],
        ),
        (
            "a nested argument",
            Edit::AddFlag("--kubelet-extra-args=--max-pods=9".into()),
            &[0, 1],
        ),
        (
            "one component less",
            Edit::RemoveFlag("--disable-components=helm".into()),
            &[0, 1],
        ),
        (
            "one flag less",
            Edit::RemoveFlag("--kubelet-extra-args".into()),
            &[0, 1],
        ),
        (
            "a variable with a dollar",
            Edit::Env("PASS".into(), "a$b ${HOME}".into()),
            &[1, 2],
        ),
        (
            "a variable that is there",
            Edit::Env("LEVEL".into(), "1.30".into()),
            &[2],
        ),
        (
            "a new nested key",
            set("spec.k0s.config.spec.api.extraArgs.\"a.b\"", "'1'"),
            &[],
        ),
        (
            "a key in a flow map",
            set("spec.hosts[0].ssh.port", "2222"),
            &[],
        ),
        (
            "a block scalar",
            set("spec.hosts.2.files.0.data", "new"),
            &[],
        ),
        (
            "the first key of an item",
            Edit::Unset("spec.hosts[1].role".into()),
            &[],
        ),
        (
            "an anchor that is in use",
            Edit::Unset("spec.hosts[0].installFlags".into()),
            &[],
        ),
        (
            "an inherited key",
            Edit::Unset("spec.hosts[2].environment".into()),
            &[],
        ),
        (
            "a merge patch",
            Edit::Merge(
                r#"{"spec":{"k0s":{"version":null},"options":{"drain":{"enabled":false}}}}"#.into(),
            ),
            &[],
        ),
    ];
    let all: String = cases
        .into_iter()
        .map(|(name, edit, hosts)| format!("## {name}\n{}", diff(edit, hosts)))
        .collect();
    crate::inside::testing::golden("patch.txt", &all);
}

proptest! {
    #![proptest_config(crate::inside::testing::seeded(200))]
    #[test]
    fn a_variable_reaches_the_selected_hosts_alone(value in crate::inside::testing::AWKWARD, hosts in proptest::sample::subsequence(vec![0, 1, 2, 3], 0..=4)) {
        let value = value.replace("${", "$ {");
        let read = |text: &str| tree::value(&crate::config::subst::substitute(text, &|_| Some("x".into())).text).unwrap();
        let mut expected = read(FILE);
        hosts.iter().for_each(|host| expected["spec"]["hosts"][host]["environment"]["NEW"] = value.as_str().into());
        assert_eq!(read(&apply_to(FILE, &[Edit::Env("NEW".into(), value)], &hosts).unwrap()), expected);
    }
}
