//! Enriches usage from SAP Subscription Billing.
