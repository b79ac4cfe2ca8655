//! Text for a CSV file, which people open in spreadsheets.

/// A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text.
pub fn inert(cell: String) -> String {
    let is_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    if is_formula && crate::katib::finite(&cell).is_none() {
        format!("'{cell}")
    } else {
        cell
    }
}
