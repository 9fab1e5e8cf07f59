//! The report as plain text.

use super::{tables, tables::Table};
use crate::report::totals::summary::Summary;

/// Each table shows its first `top` rows.
pub fn render(summary: &Summary, top: usize) -> String {
    let mut parts = Vec::new();
    if let Some(story) = &summary.job {
        parts.push([vec![format!("Job {}", story.id)], tables::story(story)].concat());
    } else {
        parts.push([vec![tables::headline(summary)], tables::details(summary)].concat());
        parts.extend(tables::all(summary).iter().map(|table| aligned(table, top)));
    }
    parts.push(tables::footer(summary));
    parts
        .iter()
        .map(|lines| lines.join("\n") + "\n")
        .collect::<Vec<_>>()
        .join("\n")
}

fn aligned(table: &Table, top: usize) -> Vec<String> {
    let headings: Vec<String> = table
        .columns()
        .map(|(heading, _)| heading.to_uppercase())
        .collect();
    let rows: Vec<&Vec<String>> = [&headings]
        .into_iter()
        .chain(table.rows.iter().take(top))
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..headings.len()).map(width).collect();
    let mut lines = vec![table.title.to_owned()];
    for row in &rows {
        let cells =
            row.iter()
                .zip(&widths)
                .zip(table.columns())
                .map(|((cell, width), (_, is_number))| {
                    if is_number {
                        format!("  {cell:>width$}")
                    } else {
                        format!("  {cell:width$}")
                    }
                });
        lines.push(cells.collect::<String>().trim_end().to_owned());
    }
    lines.extend(
        (table.rows.len() > top)
            .then(|| format!("  and {} more (--top shows them)", table.rows.len() - top)),
    );
    lines
}
