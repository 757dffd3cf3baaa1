//! Zuora, Gotransverse and SAP stand-ins with their own books.
