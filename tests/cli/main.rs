//! The offline commands, run as a user runs them, and the examples in the manual.

#[path = "../corpus.rs"]
mod corpus;
mod edits;
mod groups;
mod inventories;
mod manual;
mod misreads;
mod mistakes;
mod released;
mod unfinished;
mod values;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

const CONFIG: &str = "\
apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
spec:
  hosts:
    - role: controller # first
      ssh: {address: 192.0.2.1}
      installFlags: [--disable-components helm, --disable-components=coredns]
    - role: worker
      ssh: {address: 192.0.2.2, port: 2201}
      hostname: Big-One
      privateAddress: 10.0.0.2
      environment: {PROXY: 'http://u:p%40s@h/$$x \"q\"'}
      installFlags: ['--kubelet-extra-args=\"--max-pods=9 --volume-plugin-dir=%H\"']
    - role: worker
      ssh: {address: 192.0.2.2}
  k0s: {version: v1.34.3+k0s.0}
";

struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("k0sctl.yaml", CONFIG);
        desk
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(path, text))
            .unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn mode(&self, name: &str) -> u32 {
        self.0
            .path()
            .join(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    }

    fn start(&self, arguments: &[&str]) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
        // As in a shell, variables may stand before the arguments.
        let is_variable = |word: &str| word.starts_with(|c: char| c.is_ascii_uppercase());
        let (variables, arguments) = arguments.split_at(
            arguments
                .iter()
                .take_while(|word| is_variable(word))
                .count(),
        );
        command.envs(variables.iter().filter_map(|word| word.split_once('=')));
        command
            .args(arguments)
            .current_dir(self.0.path())
            .env("HOME", self.0.path())
            .env_remove("XDG_CACHE_HOME");
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// The exit status, and both outputs.
    fn feed(&self, arguments: &[&str], input: &str) -> (i32, String, String) {
        let mut child = self.start(arguments);
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let (code, out, err) = self.feed(&line.split(' ').collect::<Vec<_>>(), "");
        assert_eq!(code, 0, "{line}: {err}");
        out
    }

    #[track_caller]
    fn fails(&self, line: &str) -> String {
        let (code, out, err) = self.feed(&line.split(' ').collect::<Vec<_>>(), "");
        assert_eq!(code, 1, "{line}: {out}");
        err
    }
}

#[test]
fn help_lists_the_flags_that_count_and_the_others_are_still_accepted() {
    let desk = Desk::new();
    for (command, listed, unlisted) in [
        ("plan", "--hosts", "--force"),
        ("validate", "--config", "--timeout"),
        ("kubeconfig", "--issue", "--concurrency"),
        ("config status", "--debug", "--dry-run"),
    ] {
        let help = desk.ok(&format!("{command} --help"));
        assert!(help.contains(listed) && !help.contains(unlisted), "{help}");
    }
    desk.ok("--timeout 1m --debug validate");
    desk.ok("--debug validate");
}

#[test]
fn a_bad_request_for_access_or_a_command_is_refused_offline() {
    let desk = Desk::new();
    // Should a check be lost, this host still leads nowhere.
    desk.write(
        "k0sctl.yaml",
        "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec:\n  hosts: [{role: single, ssh: {address: a.invalid, options: {ProxyCommand: 'false'}}}]\n",
    );
    for (line, words) in [
        (
            "kubeconfig --issue ann --group system:masters",
            "no rule limits that group",
        ),
        (
            "kubeconfig --issue system:kube-scheduler",
            "Kubernetes' own",
        ),
        (
            "kubeconfig --issue ann --expires 1m",
            "ten minutes at least",
        ),
        ("kubeconfig --group dev", "--issue"),
        ("kubeconfig --merge k0sctl.yaml", "is not a kubeconfig"),
        ("restart --run=", "the command is empty"),
        ("logs --bundle k0sctl.yaml", "overwrites nothing"),
        ("logs --bundle b.tar.gz --no-redact", "holds no secret"),
        ("backup --list", "no controller answers"),
        ("recover --lost b.invalid", "--lost names a host"),
        ("patch --env A=1 --dry-run -o markdown", "patch prints none"),
    ] {
        let error = desk.fails(line);
        assert!(error.contains(words), "{line}: {error}");
    }
    let status = desk.ok("status");
    assert!(
        status.contains("Backup: not known\nLock: not known"),
        "{status}"
    );
}

#[test]
fn the_releases_on_the_way_are_checked_offline() {
    let via = "[v1.32, v1.33.1, {version: v1.33.2}, {version: v1.31.1, k0sBinaryPath: gone, images: gone.tar}]";
    let config = format!(
        "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec:\n  hosts: [{{role: single, localhost: true}}]\n  options:\n    upgrade:\n      via: {via}\n"
    );
    let (code, _, err) = Desk::new().feed(&["validate", "-c", "-"], &config);
    assert_eq!(code, 1);
    for fault in [
        ":7:13: error: not a k0s version",
        "same minor version",
        "gone is not a file",
        "gone.tar cannot be read",
    ] {
        assert!(err.contains(fault), "{err}");
    }
}

/// The revision in these files must not change between releases, or an update would restart hosts.
#[test]
fn render_writes_each_hosts_files() {
    let desk = Desk::new();
    let all: String = desk
        .ok("render --out r")
        .lines()
        .map(|path| format!("## {path} {:o}\n{}", desk.mode(path), desk.read(path)))
        .collect();
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/render.txt");
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&golden, &all).unwrap();
    }
    assert_eq!(all, std::fs::read_to_string(golden).unwrap());
}

#[test]
fn config_takes_files_directories_globs_and_standard_input() {
    let desk = Desk::new();
    desk.write("d/sub/a.yml", CONFIG);
    desk.write(
        "d/b.yaml",
        "{apiVersion: v1, kind: Namespace, metadata: {name: a}}",
    );
    for line in [
        "validate",
        "validate -c d",
        "validate -c d/**/*.y*ml",
        "validate -config d/b.yaml --c=k0sctl.yaml --no-redact=false",
    ] {
        assert_eq!(
            desk.ok(line),
            "k0s-cluster is valid: 1 controller, 2 workers, k0s v1.34.3+k0s.0.\n"
        );
    }
    assert_eq!(desk.feed(&["validate", "-c", "-"], CONFIG).0, 0);
    assert!(
        desk.fails("validate -c d -c k0sctl.yaml")
            .contains("a second cluster")
    );
    assert!(
        desk.fails("validate -c absent.yaml")
            .contains("absent.yaml: error: cannot be read")
    );
    assert!(
        desk.fails("plan --no-such-flag")
            .contains("unexpected argument")
    );
}

#[test]
fn the_chosen_version_decides_what_is_valid() {
    let desk = Desk::new();
    desk.ok("patch --hosts controller --add-flag=--feature-gates=IPv6SingleStack=true");
    assert!(
        desk.fails("validate --k0s-version 1.33.4")
            .contains("has no flag `--feature-gates`; it arrived in v1.34.0")
    );
    desk.ok("validate --k0s-version v1.26.0+k0s.0");
    desk.ok("patch --set spec.k0s.version=v1.99.0 --add-flag=--from-the-future");
}

#[test]
fn a_bad_file_still_ends_the_json_stream_with_a_summary() {
    let (code, out, _) = Desk::new().feed(&["apply", "-o", "json", "-c", "-"], "a: b");
    let summary: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(
        json!([code, summary["event"], summary["ok"]]),
        json!([1, "summary", false])
    );
}

#[test]
fn a_key_of_the_selected_hosts_is_set_and_removed() {
    let desk = Desk::new();
    desk.ok("patch --hosts big-one --set reset=true --set spec.k0s.version=v1.33.4+k0s.0");
    let after = desk.read("k0sctl.yaml");
    let entries: Vec<&str> = after.split("- role:").skip(1).collect();
    let marked = Vec::from_iter(entries.iter().map(|entry| entry.contains("reset: true")));
    assert_eq!(marked, [false, true, false]);
    desk.ok("patch --hosts big-one --unset reset --set spec.k0s.version=v1.34.3+k0s.0");
    assert_eq!(desk.read("k0sctl.yaml"), CONFIG);

    let refusal = desk.fails("patch --set spec.k0s.config=@site.yaml");
    assert!(refusal.contains("given on the command line"), "{refusal}");
}

#[test]
fn patches_at_once_lose_nothing_and_a_bad_one_changes_nothing() {
    let desk = Desk::new();
    std::fs::set_permissions(
        desk.0.path().join("k0sctl.yaml"),
        PermissionsExt::from_mode(0o640),
    )
    .unwrap();
    assert!(
        desk.fails("patch --set spec.hosts[0].role=boss")
            .contains("a host needs a `role`")
    );
    let diff = desk.ok("patch --dry-run --hosts big-one --env NEW=pla$nted-value --env PIN=1234");
    assert!(
        diff.contains("+      environment: {PROXY: ")
            && !diff.contains("nted")
            && !diff.contains("1234")
            && !diff.contains("p%40s"),
        "{diff}"
    );
    assert_eq!(desk.read("k0sctl.yaml"), CONFIG);

    let runs: Vec<Child> = (0..8)
        .map(|i| desk.start(&["patch", "--hosts", "192.0.2.1", "--env", &format!("V{i}=x")]))
        .collect();
    runs.into_iter()
        .for_each(|run| assert!(run.wait_with_output().unwrap().status.success()));
    let after = desk.read("k0sctl.yaml");
    assert!(
        (0..8).all(|i| after.contains(&format!("V{i}: x")))
            && after.contains("# first")
            && desk.mode("k0sctl.yaml") == 0o640,
        "{after}"
    );
}

#[test]
fn init_reads_addresses_and_inventories() {
    let desk = Desk::new();
    let hosts = |arguments: &[&str], input: &str| {
        let (code, out, err) = desk.feed(&[&["init"], arguments].concat(), input);
        assert_eq!(
            (code, desk.feed(&["validate", "-c", "-"], &out).0),
            (0, 0),
            "{err}"
        );
        let file: Value = serde_saphyr::from_str(&out).unwrap();
        file["spec"]["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|host| {
                json!([
                    host["role"],
                    host["ssh"]["address"],
                    host["ssh"]["user"],
                    host["ssh"]["port"]
                ])
            })
            .collect::<Value>()
    };
    let expected = json!([
        ["controller", "a.example", "ops", 2222],
        ["worker", "n01", "ops", null],
        ["worker", "n02", "ops", null]
    ]);
    assert_eq!(
        hosts(
            &["--k0s", "-u", "ops", "a.example:2222", "n01", "ops@n02"],
            ""
        ),
        expected
    );
    assert_eq!(
        hosts(&[], "ops@a.example:2222 # first\nops@n01\n\nops@n02\n"),
        expected
    );
    assert_eq!(
        hosts(
            &["--from-ssh-config"],
            "Host master\n HostName a.example\n Port 2222\nHost n01\nHost n02\nHost *\n User ops\n"
        ),
        expected
    );
    let ini = "[masters]\nm ansible_host=a.example ansible_port=2222\n[nodes]\nn[01:02]\n[k0s:children]\nmasters\nnodes\n[k0s:vars]\nansible_user = ops\n";
    assert_eq!(hosts(&["--from-ansible", "-"], ini), expected);
    let yaml = "all:\n  vars: {ansible_user: ops}\n  children:\n    controllers:\n      hosts: {a.example: {ansible_port: 2222}}\n    rest:\n      hosts:\n        n[01:02]:\n";
    assert_eq!(hosts(&["--from-ansible", "-"], yaml), expected);
}

#[test]
fn init_makes_several_controllers_outlive_any_one() {
    let desk = Desk::new();
    let k0s = |options: &str| {
        let out = desk.ok(&format!(
            "init {options} 192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4"
        ));
        let (code, _, said) = desk.feed(&["validate", "-c", "-"], &out);
        assert_eq!((code, said.as_str()), (0, ""), "{out}");
        serde_saphyr::from_str::<Value>(&out).unwrap()["spec"]["k0s"].take()
    };
    assert_eq!(k0s("-C 1"), Value::Null);
    let on_nodes = json!({"enabled": true, "type": "Traefik"});
    let plain = k0s("-C 3 --k0s");
    assert_eq!(plain["version"], "v1.36.3+k0s.0");
    assert_eq!(
        plain["config"]["spec"]["network"]["nodeLocalLoadBalancing"],
        on_nodes
    );
    let network = &k0s("-C 3 --virtual-ip 192.0.2.77/24")["config"]["spec"]["network"];
    let instance = &network["controlPlaneLoadBalancing"]["keepalived"]["vrrpInstances"][0];
    assert_eq!(instance["virtualIPs"], json!(["192.0.2.77/24"]));
    assert_eq!(network["nodeLocalLoadBalancing"], on_nodes);
    let external = k0s("-C 3 --k0s-version v1.34.3 --external-address lb.example.com");
    assert_eq!(
        external["config"]["spec"],
        json!({"api": {"externalAddress": "lb.example.com"}})
    );
    let asked = desk.fails("init -C 3 --k0s-version v1.34.3 192.0.2.1 192.0.2.2 192.0.2.3");
    assert!(asked.contains("--external-address"), "{asked}");
}

#[test]
fn init_schedules_backups() {
    let file: Value = serde_saphyr::from_str(&Desk::new().ok("init 192.0.2.1")).unwrap();
    let schedule = json!({"every": "12h", "keep": 10});
    assert_eq!(file["spec"]["options"]["backups"], schedule);
}

#[test]
fn every_command_has_an_example_and_a_man_page() {
    let desk = Desk::new();
    desk.ok("completion --man man");
    let help = desk.ok("--help");
    let commands: Vec<&str> = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next())
        .collect();
    assert!(commands.len() > 15);
    for command in commands
        .into_iter()
        .filter(|command| *command != "help")
        .chain(["config edit", "config status"])
    {
        assert!(
            desk.ok(&format!("{command} --help"))
                .contains("Example:\n  "),
            "{command}"
        );
        assert!(
            desk.read(&format!("man/muster-{}.1", command.replace(' ', "-")))
                .contains(".SH NAME")
        );
    }
    assert!(
        desk.ok("completion -s /bin/zsh")
            .starts_with("#compdef muster")
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_a_failure() {
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    let mut muster = Command::new(env!("CARGO_BIN_EXE_muster"));
    let output = muster.arg("schema").stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn fetch_ends_at_its_timeout() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/%v/k0s", silent.local_addr().unwrap());
    let desk = Desk::new();
    let keys = format!("uploadBinary: true\n      k0sDownloadURL: {url}");
    desk.write("k0sctl.yaml", &CONFIG.replace("hostname: Big-One", &keys));
    let error = desk.fails("NO_PROXY=127.0.0.1 fetch --timeout 200ms");
    assert!(error.contains("the --timeout has passed"), "{error}");
}

#[test]
fn help_shows_no_variables_value() {
    let help = Desk::new().ok("MUSTER_AGE_IDENTITY=planted restore --help");
    assert!(!help.contains("planted"), "{help}");
}
