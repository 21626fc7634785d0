//! A server in the lab that is laid out like k0s's release page and its channel, redirects included.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Lab, address, eventually, muster_path};

const NAMES: [&str; 3] = [
    "github.com",
    "release-assets.githubusercontent.com",
    "docs.k0sproject.io",
];

/// The first host serves these versions, and the file's hosts download k0s from its default place.
pub fn serve(lab: &Lab, versions: &[&str]) {
    let names = format!("{} {}\n", address(1), NAMES.join(" "));
    let sans = NAMES.map(|name| format!("DNS:{name}")).join(",");
    let request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let list: Value = ["head"]
        .iter()
        .chain(versions)
        .map(|version| json!({"version": version}))
        .collect();
    // `s_server -HTTP` takes each file for a whole response.
    lab.on(1, &format!(
        "mkdir -p /srv/page; cd /srv/page
        {request} -subj /CN=lab -keyout ../ca.key -out ../ca.pem 2>/dev/null
        {request} -subj /CN=page -keyout ../page.key -out ../page.pem -CA ../ca.pem -CAkey ../ca.key \
            -addext basicConstraints=CA:false -addext subjectAltName={sans},IP:10.77.0.11 2>/dev/null
        printf 'HTTP/1.0 200 OK\\r\\n\\r\\n%s' '{list}' >versions.json
        systemd-run -q -u page -d openssl s_server -quiet -accept 443 -cert ../page.pem -key ../page.key -HTTP"
    ));
    for (number, version) in versions.iter().enumerate() {
        lab.run(&["cp", &lab.k0s(version), "h1/root/srv/k0s"]).ok();
        let (escaped, architecture) = (version.replace('+', "%2B"), architecture());
        lab.on(1, &format!(
            r#"cd /srv/page; release=k0sproject/k0s/releases/download/{escaped}; mkdir -p $release
            publish() {{
              id=$(sha256sum <"$2" | cut -c1-8)
              printf 'HTTP/1.0 302 Found\r\nContent-Length: 0\r\nLocation: https://%s/%s?sig=1\r\n\r\n' {} $id >"$release/$1"
              {{ printf 'HTTP/1.0 200 OK\r\nContent-Length: %s\r\n\r\n' $(stat -c %s "$2"); cat "$2"; }} >"$id?sig=1"
            }}
            echo "$(sha256sum </srv/k0s | cut -c1-64) *k0s-{version}-{architecture}" >/srv/sums
            publish k0s-{escaped}-{architecture} /srv/k0s
            {{ cat /opt/lab/idle.tar; head -c $((512 * ({number} + 1))) /dev/zero; }} >/srv/bundle-{version}
            echo "$(sha256sum </srv/bundle-{version} | cut -c1-64) *k0s-airgap-bundle-{version}-{architecture}" >>/srv/sums
            publish k0s-airgap-bundle-{escaped}-{architecture} /srv/bundle-{version}
            publish sha256sums.txt /srv/sums"#,
            NAMES[1]
        ));
    }
    let ca = lab.on(1, "cat /srv/ca.pem");
    std::fs::write(lab.path("page-ca.pem"), &ca).unwrap();
    std::fs::write(lab.path("names"), &names).unwrap();
    for host in lab.listed() {
        lab.on(
            host,
            &format!("printf '{names}' >>/etc/hosts; echo '{ca}' >/etc/page-ca.pem"),
        );
    }
    lab.edit_hosts(lab.listed(), |host| {
        host["k0sBinaryPath"] = Value::Null;
        host["downloadEnvironment"] = json!({"CURL_CA_BUNDLE": "/etc/page-ca.pem"});
    });
    eventually("the page is served", || {
        lab.try_on(1, "ss -ltn | grep -q :443").code == 0
    });
}

pub const fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "amd64"
    }
}

/// muster, trusting that server.
pub fn muster(lab: &Lab, args: &[&str]) -> Command {
    let mut command = lab.lab(&["run", &muster_path()]);
    command
        .args(args)
        .env("SSL_CERT_FILE", lab.path("page-ca.pem"))
        .env("NO_PROXY", "*")
        .env("no_proxy", "*");
    command
}
