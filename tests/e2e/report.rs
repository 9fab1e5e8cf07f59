//! Real jobs' records, through the shipped rsyslog snippet to a log host, and into `report`.

use serde_json::{Value, json};

use crate::harness::Site;

/// The head node is the log host. It starts after the first job, whose records must wait for it.
#[test]
fn the_log_host_gives_the_same_report_as_the_nodes_own_logs() {
    let setup = r#"snippet=/usr/share/gpu-preflight/rsyslog.conf
        sed -i 's/"imuxsock"/& SysSock.Annotate="on" SysSock.ParseTrusted="on"/' /etc/rsyslog.conf
        sed -e '/^#### On the log host/,$d' -e 's/"loghost"/"head"/' $snippet >>/etc/rsyslog.conf
        sed -n '/^#### On the log host/,$p' $snippet >/etc/log-host.conf"#;
    let cluster = start!(
        Site::two_nodes()
            .keeping_masks()
            .file("/etc/lab/setup", setup)
    );
    cluster.admin("rsyslogd -N1 -f /etc/rsyslog.conf; rsyslogd -N1 -f /etc/log-host.conf");
    let wide = cluster.job("CUDA_VISIBLE_DEVICES=3 srun -N2 --gres=gpu:1 true");
    cluster.admin("rsyslogd -f /etc/log-host.conf -i /run/log-host.pid </dev/null &>/dev/null");
    cluster.job("srun --gres=gpu:1 true; srun true").succeeded();
    cluster
        .batch("--array=1-3 --gres=gpu:1", "true")
        .succeeded();

    let report = |logs: &str| -> Value {
        serde_json::from_str(&cluster.admin(&format!("gpu-preflight report --json {logs}")))
            .unwrap()
    };
    cluster.syslog();
    let of_files = report("/lab/log/gpu0?/gpu-preflight");
    assert_eq!(
        (
            &of_files["gpu_jobs"]["total"],
            &of_files["gpu_jobs"]["repaired"]
        ),
        (&json!(3), &json!(1))
    );
    cluster.wait_until("the log host has every record", || {
        cluster.admin("mkdir -p /var/log/gpu-preflight");
        report("/var/log/gpu-preflight")["input"]["records"] == of_files["input"]["records"]
    });
    cluster.admin("gzip /var/log/gpu-preflight/cluster.log --keep");
    let all = "/var/log/gpu-preflight/*.gz /lab/log/gpu0?/{syslog,slurmd.log,gpu-preflight}";
    for logs in ["/var/log/gpu-preflight/*.gz", "/lab/log/gpu0?/syslog", all] {
        let mut found = report(logs);
        assert_eq!(found["input"]["damaged"], 0, "{logs}");
        // rsyslog may send a line again after an outage, so the duplicates vary.
        found["input"] = of_files["input"].clone();
        assert_eq!(found, of_files, "{logs}");
    }
    let history = cluster.on("gpu02", &format!("gpu-preflight report --job {}", wide.id));
    assert!(
        history.contains("on gpu02: repaired") && history.contains(r#"from "3" to "0""#),
        "{history}"
    );

    // The same line is a node's fault when root logs it, and only a report when a user does.
    let line = json!({
        "schema": 1, "time": "2026-03-01T10:00:00Z", "node": "NODE", "job": 900, "source": "root",
        "findings": [{"code": "gpu-lost", "severity": "error"}],
    });
    for (node, sender) in [("gpu01", "as-user researcher"), ("gpu02", "")] {
        cluster.on(
            node,
            &format!(
                "{sender} logger --tag gpu-preflight '{}'",
                line.to_string().replace("NODE", node)
            ),
        );
    }
    let nodes = || {
        report("--job 900 /var/log/gpu-preflight")["nodes"]
            .as_array()
            .unwrap()
            .clone()
    };
    cluster.wait_until("both lines have arrived", || nodes().len() == 2);
    let health: Vec<Value> = nodes()
        .iter()
        .map(|node| json!([node["name"], node["root_faults"]]))
        .collect();
    assert_eq!(health, [json!(["gpu02", 1]), json!(["gpu01", 0])]);
}

#[test]
fn what_the_prolog_finds_counts_once_for_an_array_and_against_the_node() {
    let cluster = start!(Site::new());
    cluster.inject("* lost 1");
    cluster.batch("--array=1-3 --gres=gpu:1", "true");
    cluster.syslog();
    let found = cluster
        .try_on("gpu01", "gpu-preflight report --json /var/log/syslog")
        .json();
    assert_eq!(
        (&found["gpu_jobs"]["total"], &found["gpu_jobs"]["error"]),
        (&json!(1), &json!(1)),
        "{found}"
    );
    assert_eq!(
        found["nodes"][0]["found_by_root"],
        json!([{"code": "gpu-lost", "count": 1}]),
        "{found}"
    );
    cluster
        .try_on("gpu01", "gpu-preflight report --job 1_2")
        .says("error (prolog, researcher")
        .says("error[gpu-lost]");
}
