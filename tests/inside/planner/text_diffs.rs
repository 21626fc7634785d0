//! The diff of a small text file, which a plan shows only where it cannot be secret.

use serde_json::json;

use super::{Given, facts, id};
use crate::facts::Known;
use crate::plan::Need;
use crate::report::plan::{self, Detail};

/// The plan's text for a file on both workers that changes from `old` to `new`.
fn shown(path: &str, perm: &str, old: &str, new: &str) -> String {
    console::set_colors_enabled(false);
    let mut spec = facts::spec(&["controller", "worker", "worker"]);
    let entry = |data| json!([{"dst": path, "data": data, "perm": perm}]);
    spec["groups"]["worker"]["files"] = entry(old);
    let mut given = Given::built(spec, |cluster| cluster);
    given.spec["groups"]["worker"]["files"] = entry(new);
    let reads = Vec::from_iter(
        given
            .plan()
            .needs
            .into_iter()
            .filter(|need| matches!(need, Need::HostText(..))),
    );
    assert!(reads.len() <= 1, "hosts with the same file are asked once");
    given
        .observed
        .host_texts
        .insert((id(1), path.to_owned()), Known::Is(old.to_owned()));
    let made = given.plan();
    assert!(
        !json!(made).to_string().contains("@@"),
        "a saved plan holds no content"
    );
    plan::text(&made, Detail::Changes)
}

#[test]
fn a_public_file_is_shown_as_a_diff() {
    let text = shown(
        "/etc/app.toml",
        "0644",
        "a = 1\nb = 2\nc = 3\nd = 4\n",
        "a = 1\nb = 2\nc = 3\nd = 5\n",
    );
    assert!(
        text.contains("  diff /etc/app.toml\n  @@ -3,2 +3,2 @@\n    c = 3\n  - d = 4\n  + d = 5\n"),
        "{text}"
    );
}

#[test]
fn one_that_may_be_secret_is_not() {
    for (path, perm, old, new) in [
        ("/etc/app.toml", "0600", "a = 1", "a = 2"),
        ("/etc/app/password", "0644", "one", "two"),
        (
            "/etc/app.toml",
            "0644",
            "a = 1",
            "a = 2\npassword = \"hunter\"",
        ),
        (
            "/etc/app.toml",
            "0644",
            "url = https://ann:hunter@example.com",
            "a = 2",
        ),
        (
            "/etc/users.csv",
            "0644",
            "31ada4fd1f5e4cbb9d47,ann",
            "31ada4fd1f5e4cbb9d47,bob",
        ),
    ] {
        let text = shown(path, perm, old, new);
        assert!(
            text.contains("has new content") && !text.contains("@@"),
            "{text}"
        );
    }
}
