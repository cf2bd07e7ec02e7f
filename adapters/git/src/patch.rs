//! Unified diffs, as `git diff --no-renames` writes them.

use std::io::{self, Write};

use gix::{
    bstr::{BStr, ByteSlice},
    diff::blob::{
        Algorithm, InternedInput, UnifiedDiff, diff_with_slider_heuristics,
        unified_diff::{ConsumeHunk, ContextSize, DiffLineKind, HunkHeader},
    },
    objs::{Kind, tree::EntryKind},
};

use crate::{
    error::Result,
    objects::{HASH, Objects},
    tree::{Edit, Leaf},
};

/// A larger file is shown as a binary one is.
pub const MAX_TEXT_BYTES: u64 = 8 << 20;
const MAX_PATCH_BYTES: usize = 32 << 20;

/// The test that Git uses.
pub fn is_binary(content: &[u8]) -> bool {
    content[..content.len().min(8000)].contains(&0)
}

/// `None` if it is too large to show, or not stored.
pub fn stored_text(objects: &Objects, leaf: Leaf) -> Result<Option<Vec<u8>>> {
    let header = objects.header(&leaf.id)?.filter(|header| header.size <= MAX_TEXT_BYTES);
    header.map(|_| objects.read(&leaf.id, Kind::Blob)).transpose()
}

pub fn between_stored(objects: &Objects, edits: &[Edit]) -> Result<String> {
    render(edits, |_, leaf| stored_text(objects, leaf))
}

pub fn render(
    edits: &[Edit],
    mut load: impl FnMut(&BStr, Leaf) -> Result<Option<Vec<u8>>>,
) -> Result<String> {
    let mut out = Vec::new();
    for (shown, edit) in edits.iter().enumerate() {
        if out.len() > MAX_PATCH_BYTES {
            writeln!(out, "[{} more files are not shown]", edits.len() - shown)?;
            break;
        }
        let path = edit.path.as_bstr();
        match (edit.old, edit.new) {
            (Some(old), Some(new)) if old.kind != new.kind && !(old.is_file() && new.is_file()) => {
                write_file(&mut out, path, [edit.old, None], &mut load)?;
                write_file(&mut out, path, [None, edit.new], &mut load)?;
            }
            (old, new) => write_file(&mut out, path, [old, new], &mut load)?,
        }
    }
    Ok(String::from_utf8_lossy(&out).into_owned())
}

fn write_file(
    out: &mut Vec<u8>,
    path: &BStr,
    [old, new]: [Option<Leaf>; 2],
    load: &mut impl FnMut(&BStr, Leaf) -> Result<Option<Vec<u8>>>,
) -> Result {
    let (a, b) = (quoted("a", path), quoted("b", path));
    writeln!(out, "diff --git {a} {b}")?;
    let mut same_mode = String::new();
    match [old, new].map(|side| side.map(|leaf| leaf.kind.as_octal_str())) {
        [Some(old), Some(new)] if old == new => same_mode = format!(" {new}"),
        [Some(old), Some(new)] => writeln!(out, "old mode {old}\nnew mode {new}")?,
        [Some(old), None] => writeln!(out, "deleted file mode {old}")?,
        [None, Some(new)] => writeln!(out, "new file mode {new}")?,
        [None, None] => {}
    }
    let [old_id, new_id] = [old, new].map(|side| side.map_or(HASH.null(), |leaf| leaf.id));
    if old_id == new_id {
        return Ok(());
    }
    writeln!(out, "index {}..{}{same_mode}", old_id.to_hex_with_len(7), new_id.to_hex_with_len(7))?;

    let mut text = |side: Option<Leaf>| match side {
        None => Ok(Some(Vec::new())),
        Some(Leaf { kind: EntryKind::Commit, id }) => {
            Ok(Some(format!("Subproject commit {id}\n").into_bytes()))
        }
        Some(leaf) => load(path, leaf).map(|content| content.filter(|it| !is_binary(it))),
    };
    let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
    match (text(old)?, text(new)?) {
        (Some(old), Some(new)) if old == new => {}
        (Some(old), Some(new)) => {
            writeln!(out, "--- {a}\n+++ {b}")?;
            let input = InternedInput::new(&old[..], &new[..]);
            let diff = diff_with_slider_heuristics(Algorithm::Histogram, &input);
            UnifiedDiff::new(&diff, &input, Hunks(out), ContextSize::symmetrical(3)).consume()?;
        }
        _ => writeln!(out, "Binary files {a} and {b} differ")?,
    }
    Ok(())
}

fn quoted(side: &str, path: &BStr) -> String {
    let is_special = |byte: u8| byte.is_ascii_control() || b"\"\\".contains(&byte);
    if path.is_utf8() && !path.bytes().any(is_special) {
        return format!("{side}/{path}");
    }
    let escape = |byte: u8| match byte.is_ascii() && !is_special(byte) {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    format!("\"{side}/{}\"", path.bytes().map(escape).collect::<String>())
}

/// gix's own writer drops the note of a missing newline, without which a patch does not apply.
struct Hunks<'a>(&'a mut Vec<u8>);

impl ConsumeHunk for Hunks<'_> {
    type Out = ();

    fn consume_hunk(
        &mut self,
        hunk: HunkHeader,
        lines: &[(DiffLineKind, &[u8])],
    ) -> io::Result<()> {
        let range = |start: u32, count| match count {
            0 => format!("{},0", start.saturating_sub(1)),
            1 => start.to_string(),
            _ => format!("{start},{count}"),
        };
        let before = range(hunk.before_hunk_start, hunk.before_hunk_len);
        writeln!(self.0, "@@ -{before} +{} @@", range(hunk.after_hunk_start, hunk.after_hunk_len))?;
        for (kind, line) in lines {
            self.0.push(kind.to_prefix() as u8);
            self.0.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                self.0.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
        Ok(())
    }

    fn finish(self) {}
}
