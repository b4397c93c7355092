"""What every other part uses: errors, options, digests, plugins and file readers. No torch."""
