//! The report as one page, which runs no script and loads nothing.

use std::{cmp::Reverse, collections::BTreeMap};

use preflight_core::code::Code;

use super::{
    tables,
    tables::{Table, counted, share},
};
use crate::report::totals::{
    entry::date,
    summary::{Count, Day, Jobs, Node, Summary},
};

const MOST_DAYS: u32 = 366;
const MOST_ROWS: usize = 500;
const MOST_COLUMNS: usize = 30;
const SHADES: f64 = 5.0;

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub fn render(summary: &Summary) -> String {
    let sentences = |lines: Vec<String>| escaped(&lines.join(" "));
    let story = summary.job.as_ref().map(|story| {
        format!(
            "<h2>Job {}</h2><pre>{}</pre>",
            escaped(&story.id),
            escaped(&tables::story(story).join("\n"))
        )
    });
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8>\n<meta \
         http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src \
         'unsafe-inline'\">\n<meta name=viewport content=\"width=device-width, \
         initial-scale=1\">\n<title>gpu-preflight \
         report</title>\n<style>\n{}</style>\n<header><p>gpu-preflight \
         report</p><h1>{}</h1><p>{}</p></header>\n<main>{}{}{}{}</main>\n<footer>{}</footer></\
         html>\n",
        include_str!("page.css"),
        escaped(&tables::headline(summary)),
        sentences(tables::details(summary)),
        story.unwrap_or_default(),
        trend(&summary.days),
        heat_map(&summary.nodes),
        tables::all(summary).iter().map(table).collect::<String>(),
        sentences(tables::footer(summary)),
    )
}

fn left_out(all: usize, shown: usize, noun: &str) -> String {
    if all > shown {
        format!("<p>The first {shown} of {all} {noun}. <code>--json</code> has them all.</p>")
    } else {
        String::new()
    }
}

fn table(table: &Table) -> String {
    let class = |is_number: bool| if is_number { " class=number" } else { "" };
    let headings: String = table
        .columns()
        .map(|(heading, is_number)| format!("<th{}>{heading}", class(is_number)))
        .collect();
    let row = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(table.columns())
            .map(|(cell, (_, is_number))| format!("<td{}>{}", class(is_number), escaped(cell)));
        format!("<tr>{}\n", cells.collect::<String>())
    };
    format!(
        "<h2>{}</h2>{}<div class=scroll \
         tabindex=0><table><thead><tr>{headings}<tbody>{}</table></div>\n",
        table.title,
        left_out(table.rows.len(), MOST_ROWS, "rows"),
        table
            .rows
            .iter()
            .take(MOST_ROWS)
            .map(row)
            .collect::<String>(),
    )
}

/// A bar for each day, as high as the share of its GPU jobs that had a fault.
fn is_in_year_to(last: u32, day: &Day) -> bool {
    last.checked_sub(day.number)
        .is_some_and(|age| age < MOST_DAYS)
}

fn trend(days: &[Day]) -> String {
    // The year with the most days of records, since one node's clock may be far off. Of several,
    // the latest.
    let days_in_year_to = |last: &u32| days.iter().filter(|day| is_in_year_to(*last, day)).count();
    let Some(last) = days
        .iter()
        .map(|day| day.number)
        .max_by_key(days_in_year_to)
    else {
        return String::new();
    };
    let shown: BTreeMap<u32, Jobs> = days
        .iter()
        .filter(|day| is_in_year_to(last, day))
        .map(|day| (day.number, day.jobs))
        .collect();
    let first = shown.keys().next().copied().unwrap_or(last);
    let percent = |part: u64, jobs: &Jobs| part as f64 * 100.0 / jobs.total as f64;
    let highest = shown
        .values()
        .map(|jobs| percent(jobs.faulty, jobs))
        .fold(0.0, f64::max);
    let top = [1.0, 2.0, 4.0, 6.0, 10.0, 20.0, 30.0, 40.0, 60.0, 80.0]
        .into_iter()
        .find(|top| *top >= highest)
        .unwrap_or(100.0);
    let bar = |day: u32| {
        let Some(jobs) = shown.get(&day) else {
            return format!("<div title=\"{}: no GPU jobs\"></div>", date(day));
        };
        let part = |(verdict, count): &(_, u64)| {
            format!(
                "<i class={verdict} style=\"height:{:.2}%\"></i>",
                percent(*count, jobs) * 100.0 / top
            )
        };
        let parts: String = jobs.by_verdict()[..3].iter().map(part).collect();
        let (all, share) = (
            counted(jobs.total, "GPU job"),
            share(jobs.faulty, jobs.total),
        );
        format!(
            "<div title=\"{}: {} of {all} ({share})\">{parts}</div>\n",
            date(day),
            jobs.faulty
        )
    };
    let ends = if first == last {
        vec![first]
    } else {
        vec![first, last]
    };
    format!(
        "<h2>Trend by day</h2><p>The share of GPU jobs with a fault, by day in UTC{}: <b \
         class=error></b>error <b class=warning></b>warning <b \
         class=repaired></b>repaired</p>\n<div class=trend><div \
         class=scale><span>{top}%</span><span>{}%</span><span>0%</span></div><div \
         class=bars>{}</div><div class=dates>{}</div></div>\n",
        if shown.len() < days.len() {
            ", for one year"
        } else {
            ""
        },
        top / 2.0,
        (first..=last).map(bar).collect::<String>(),
        ends.iter()
            .map(|day| format!("<span>{}</span>", date(*day)))
            .collect::<String>(),
    )
}

/// The columns for one source of findings.
struct Side<'a> {
    class: &'static str,
    title: &'static str,
    of: fn(&Node) -> &[Count],
    codes: Vec<&'a str>,
    highest: u64,
}

impl<'a> Side<'a> {
    fn new(
        class: &'static str,
        title: &'static str,
        of: fn(&Node) -> &[Count],
        nodes: &[&'a Node],
    ) -> Self {
        let counts = || nodes.iter().flat_map(|node| of(node));
        let mut totals: BTreeMap<&str, u64> = BTreeMap::new();
        counts().for_each(|count| *totals.entry(&count.code).or_default() += count.count);
        let mut codes: Vec<&str> = totals.keys().copied().collect();
        codes.sort_by_key(|code| Reverse(totals[code]));
        Self {
            class,
            title,
            of,
            codes,
            highest: counts().map(|count| count.count).max().unwrap_or(1),
        }
    }

    fn shown(&self) -> &[&'a str] {
        &self.codes[..self.codes.len().min(MOST_COLUMNS)]
    }

    fn cell(&self, node: &Node, code: &str) -> String {
        let Some(Count { count, .. }) = (self.of)(node).iter().find(|count| count.code == code)
        else {
            return "<td>".to_owned();
        };
        let shade = ((*count as f64 / self.highest as f64).sqrt() * SHADES).ceil();
        format!("<td class=\"{} s{shade}\">{count}", self.class)
    }
}

fn heat_map(nodes: &[Node]) -> String {
    let all: Vec<&Node> = nodes
        .iter()
        .filter(|node| node.root_faults > 0 || !node.found_by_tasks.is_empty())
        .collect();
    if all.is_empty() {
        return String::new();
    }
    let nodes = &all[..all.len().min(MOST_ROWS)];
    let mut sides = vec![
        Side::new("root", "Found by root", |node| &node.found_by_root, nodes),
        Side::new(
            "task",
            "Reported by tasks",
            |node| &node.found_by_tasks,
            nodes,
        ),
    ];
    sides.retain(|side| !side.codes.is_empty());
    let columns = || {
        sides
            .iter()
            .flat_map(|side| side.shown().iter().map(move |code| (side, *code)))
    };
    let groups: String = sides
        .iter()
        .map(|side| {
            format!(
                "<th class=side colspan={}>{}",
                side.shown().len(),
                side.title
            )
        })
        .collect();
    let heading = |(_, code): (_, &str)| {
        let summary = code.parse::<Code>().map(Code::summary).unwrap_or_default();
        format!(
            "<th title=\"{}\"><span>{}</span>",
            escaped(summary),
            escaped(code)
        )
    };
    let row = |node: &&Node| {
        let cells: String = columns()
            .map(|(side, code)| side.cell(node, code))
            .collect();
        format!(
            "<tr><th title=\"{0}\">{0}<td class=jobs>{1}{cells}\n",
            escaped(&node.name),
            node.jobs
        )
    };
    format!(
        "<h2>Nodes by finding</h2><p>Jobs and node checks with each fault, worst node first. Only \
         what root found speaks of a node's health: a task's findings may be the job's own \
         doing.</p>{}{}\n<div class=scroll tabindex=0><table class=heat><thead><tr><th \
         colspan=2>{groups}<tr><th>Node<th>Jobs{}<tbody>{}</table></div>\n",
        left_out(all.len(), MOST_ROWS, "nodes with faults"),
        left_out(
            sides.iter().map(|side| side.codes.len()).sum(),
            columns().count(),
            "findings"
        ),
        columns().map(heading).collect::<String>(),
        nodes.iter().map(row).collect::<String>(),
    )
}
