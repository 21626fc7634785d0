//! Input that would be lost or misread, and edits that have to land where they count.

use crate::{CONFIG, Desk};

const OVERLAY: &str = "\
apiVersion: k0s.k0sproject.io/v1beta1
kind: ClusterConfig
spec:
  network: {provider: kuberouter} # wins
";

fn with_worker_line(line: &str) -> Desk {
    let desk = Desk::new();
    desk.write(
        "k0sctl.yaml",
        &CONFIG.replace("  k0s:", &format!("      {line}\n  k0s:")),
    );
    desk
}

#[test]
fn a_required_variable_that_is_not_set_stops_the_run() {
    let error =
        with_worker_line(r#"environment: {A: "${NOT_SET:?set it first}"}"#).fails("validate");
    assert!(
        error.contains(
            "k0sctl.yaml:16:25: error: `$NOT_SET` is required, and has no value: set it first"
        ),
        "{error}"
    );
}

#[test]
fn what_the_kernel_would_refuse_is_an_error() {
    let long = |bytes| "x".repeat(bytes);
    with_worker_line(&format!("environment: {{A: {}}}", long(131_069))).ok("validate");
    let many: String = (0..20)
        .map(|i| format!("A{i}: {}, ", long(110_000)))
        .collect();
    for (line, problem) in [
        (
            format!("environment: {{A: {}}}", long(131_070)),
            "`A` takes 131072 bytes",
        ),
        (
            format!("installFlags: [--cri-socket={}]", long(140_000)),
            "`--cri-socket` takes",
        ),
        (
            format!("hooks: {{apply: {{after: [{}]}}}}", long(140_000)),
            "this command takes",
        ),
        (
            format!("environment: {{{many}}}"),
            "the flags and variables take",
        ),
    ] {
        let error = with_worker_line(&line).fails("validate");
        assert!(
            error.contains(problem) && error.contains("k0sctl.yaml:16:"),
            "{error}"
        );
    }
}

#[test]
fn patch_edits_the_document_that_wins() {
    let desk = Desk::new();
    let inline = "config: {spec: {network: {provider: custom}, api: {port: 1}}}";
    let main = CONFIG.replace("k0s: {", &format!("k0s: {{{inline}, "));
    desk.write("all/a.yaml", &main);
    desk.write("all/b.yaml", OVERLAY);
    let patch = |edit: &str| {
        desk.ok(&format!(
            "patch -c all {}",
            edit.replace('@', "spec.k0s.config.spec.")
        ));
        [desk.read("all/a.yaml"), desk.read("all/b.yaml")]
    };
    let overlay = OVERLAY.replace("kuberouter", "calico");
    assert_eq!(
        patch("--set @network.provider=calico"),
        [main.clone(), overlay.clone()]
    );
    assert_eq!(
        patch("--set @api.port=2"),
        [main.replace("port: 1", "port: 2"), overlay]
    );
    assert!(
        !patch("--unset @network.provider")
            .concat()
            .contains("provider")
    );

    desk.write("k0sctl.yaml", &format!("{CONFIG}---\n{OVERLAY}"));
    desk.ok(r#"patch -p {"spec":{"k0s":{"config":{"spec":{"network":{"provider":"calico"}}}}}}"#);
    assert_eq!(
        desk.read("k0sctl.yaml"),
        format!("{CONFIG}---\n{OVERLAY}").replace("kuberouter", "calico")
    );
}

#[test]
fn patch_leaves_a_list_or_a_map_that_is_a_variable() {
    for (line, edit) in [
        ("installFlags: ${F:-[]}", "--add-flag=--debug"),
        ("environment: ${E}", "--env A=1"),
    ] {
        let desk = with_worker_line(&format!("# an open ${{\n      {line}"));
        let before = desk.read("k0sctl.yaml");
        assert!(
            desk.fails(&format!("patch {edit}"))
                .contains("it comes from a variable")
        );
        assert_eq!(desk.read("k0sctl.yaml"), before);
    }
}

#[test]
fn switches_are_read_as_k0sctl_reads_them() {
    let desk = Desk::new();
    desk.write("k0sctl.yaml", &desk.ok("init 192.0.2.1"));
    assert!(
        desk.ok("apply --prune --force=true --help")
            .contains("Usage")
    );
    desk.ok("DRY_RUN=1 patch --env A=1");
    assert!(!desk.read("k0sctl.yaml").contains("environment"));
    desk.ok("DRY_RUN=1 patch --env A=1 --dry-run=false");
    assert!(desk.read("k0sctl.yaml").contains("environment"));
}

#[test]
fn the_command_that_copies_backups_is_masked_as_a_hook_is() {
    let desk = Desk::new();
    let options =
        "  options:\n    backups:\n      keep: 3\n      copy: up -p planted-word ${TOKEN}\n";
    desk.write("k0sctl.yaml", &format!("{CONFIG}{options}"));
    for edit in [
        "spec.options.backups.keep=5",
        "spec.hosts[0].os=planted-token",
    ] {
        let diff = desk.ok(&format!("TOKEN=planted-token patch --dry-run --set {edit}"));
        assert!(diff.contains("@@") && !diff.contains("planted"), "{diff}");
    }
}

#[test]
fn the_diff_masks_a_variable_as_the_plan_does() {
    let desk = Desk::new();
    desk.write("k0sctl.yaml", CONFIG);
    let diff = desk.ok("patch --dry-run --env GOGC=50 --env DB_PIN=4711 --env NAME=planted");
    assert!(diff.contains("GOGC: \"50\""), "{diff}");
    assert!(
        !diff.contains("4711") && !diff.contains("planted"),
        "{diff}"
    );
}
